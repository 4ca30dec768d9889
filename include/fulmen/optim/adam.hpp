#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <string_view>

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>

namespace fulmen::optim {

/// The options of `Adam`, with PyTorch's defaults.
struct AdamOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool amsgrad = false;                     ///< Divide by the largest second moment so far.
  std::array<double, 2> betas{0.9, 0.999};  ///< The decay of the first and second moments.
  double eps = 1e-8;                        ///< Added to the denominator.
  double lr = 1e-3;                         ///< The learning rate.
  bool maximize = false;                    ///< Climb the gradient.
  double weight_decay = 0;                  ///< The L2 penalty, which passes through the moments.
};

/// The options of `AdamW`, with PyTorch's defaults.
struct AdamWOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool amsgrad = false;                     ///< Divide by the largest second moment so far.
  std::array<double, 2> betas{0.9, 0.999};  ///< The decay of the first and second moments.
  double eps = 1e-8;                        ///< Added to the denominator.
  double lr = 1e-3;                         ///< The learning rate.
  bool maximize = false;                    ///< Climb the gradient.
  double weight_decay = 1e-2;               ///< Each step shrinks the weights by `lr` times this.
};

}  // namespace fulmen::optim

namespace fulmen::detail {

template <class AnyAdamOptions>
struct AdamRule {
  using Options = AnyAdamOptions;
  static constexpr bool decouples_decay = std::same_as<Options, optim::AdamWOptions>;
  static constexpr std::string_view name = decouples_decay ? "AdamW" : "Adam";
  static constexpr std::array buffer_names{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  static constexpr bool counts_steps = true;

  static std::size_t buffer_count(const Options& options) { return options.amsgrad ? 3 : 2; }

  static void validate(const Options& options) {
    const OptionChecks check{name};
    check.below_one("betas[0]", options.betas[0]);
    check.below_one("betas[1]", options.betas[1]);
    check.not_negative("eps", options.eps);
    check.not_negative("lr", options.lr);
    check.not_negative("weight_decay", options.weight_decay);
  }

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr);
    field("betas", options.betas);
    field("eps", options.eps);
    field("weight_decay", options.weight_decay);
    field("amsgrad", options.amsgrad);
    field.optional("maximize", options.maximize);
  }

  static bool has_kernel(const at::Tensor& /*parameter*/) { return true; }

  static bool starts_from_zeros(const Options& /*options*/) { return true; }

  static void update_fused(const Options& options, FusedBatch& batch) {
    const auto& [means, squares, max_squares] = batch.buffers;
    const auto [beta1, beta2] = options.betas;
    if constexpr (decouples_decay) {
      at::_fused_adamw_(batch.parameters, batch.gradients, means, squares, max_squares, batch.steps(), options.lr,
                        beta1, beta2, options.weight_decay, options.eps, options.amsgrad, options.maximize, {},
                        batch.skip);
    } else {
      at::_fused_adam_(batch.parameters, batch.gradients, means, squares, max_squares, batch.steps(), options.lr, beta1,
                       beta2, options.weight_decay, options.eps, options.amsgrad, options.maximize, {}, batch.skip);
    }
  }

  static void update_one(const Options& options, const at::Tensor& parameter, at::Tensor gradient,
                         const OptimizerBuffers& buffers, UpdateCount count) {
    const auto& [mean, square, max_square] = buffers;
    const auto [beta1, beta2] = options.betas;
    if (options.weight_decay != 0 && decouples_decay) {
      parameter.mul_(1 - (options.lr * options.weight_decay));
    } else if (options.weight_decay != 0) {
      gradient = gradient.add(parameter, options.weight_decay);
    }
    mean.lerp_(gradient, 1 - beta1);
    square.mul_(beta2).addcmul_(gradient, gradient, 1 - beta2);
    if (options.amsgrad) max_square.clamp_min_(square);
    const auto step = static_cast<double>(count.step);
    const at::Tensor denominator =
        (options.amsgrad ? max_square : square).sqrt().div_(std::sqrt(1 - std::pow(beta2, step))).add_(options.eps);
    parameter.addcdiv_(mean, denominator, -options.lr / (1 - std::pow(beta1, step)));
  }

  // The moments move every row, so a sparse gradient saves nothing.
  static bool update_sparse(const Options& /*options*/, const at::Tensor& /*parameter*/,
                            const at::Tensor& /*gradient*/) {
    return false;
  }
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Adam on LibTorch's fused kernel: `Adam{parameters(), {.lr = 1e-3}}`.
class Adam : public detail::FusedOptimizer<detail::AdamRule<AdamOptions>> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

/// Adam with decoupled weight decay, on LibTorch's fused kernel: `AdamW{parameters(), {.lr = 1e-3}}`.
class AdamW : public detail::FusedOptimizer<detail::AdamRule<AdamWOptions>> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

}  // namespace fulmen::optim
