#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <torch/version.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/optimizers.hpp>

// What differs between SGD, Adam, AdamW and Muon: the options' checks, the buffers and the arithmetic. `update_fused`
// updates a batch of dense tensors, and `update_one` any single tensor.

namespace fulmen::detail {

/// What holds for a rule that does not say otherwise.
struct RuleDefaults {
  static constexpr bool counts_steps = false;

  static void check_parameter(const at::Tensor& /*parameter*/) {}
  static bool has_kernel(const at::Tensor& /*parameter*/) { return true; }
  /// Whether a first update is like any other from buffers of zeros.
  static bool starts_from_zeros(const auto& /*options*/) { return true; }
  /// False if a sparse gradient must be made dense, as when momentum moves every row.
  static bool update_sparse(const auto& /*options*/, const at::Tensor& /*parameter*/, const at::Tensor& /*gradient*/) {
    return false;
  }
};

template <>
struct UpdateRule<optim::SGDOptions> : RuleDefaults {
  using Options = optim::SGDOptions;
  static constexpr std::string_view name = "SGD";
  static constexpr std::array buffer_names{"momentum_buffer"};

  static std::size_t buffer_count(const Options& options) { return options.momentum != 0 ? 1 : 0; }

  static void validate(const Options& options) {
    const OptionChecks check{name};
    check.fraction("dampening", options.dampening);
    check.not_negative("lr", options.lr);
    check.not_negative("momentum", options.momentum);
    check.not_negative("weight_decay", options.weight_decay);
    if (options.nesterov) {
      check.require(options.momentum > 0, "momentum", "above 0 with nesterov", options.momentum);
      check.require(options.dampening == 0, "dampening", "0 with nesterov", options.dampening);
    }
  }

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr);
    field("momentum", options.momentum);
    field("dampening", options.dampening);
    field("weight_decay", options.weight_decay);
    field("nesterov", options.nesterov);
    field.optional("maximize", options.maximize);
  }

  // LibTorch's kernel for the CPU left most 16-bit weights unmoved in 2.7 and 2.13, and is right in 2.14.1.
  static bool has_kernel(const at::Tensor& parameter) {
    constexpr bool is_fixed =
        std::array{TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, TORCH_VERSION_PATCH} >= std::array{2, 14, 1};
    return is_fixed || !parameter.is_cpu() || parameter.itemsize() > 2;
  }

  static bool starts_from_zeros(const Options& options) { return options.momentum == 0 || options.dampening == 0; }

  static void update_fused(const Options& options, FusedBatch& batch) {
    at::_fused_sgd_(batch.parameters, batch.gradients, batch.buffers[0], options.weight_decay, options.momentum,
                    options.lr, options.dampening, options.nesterov, options.maximize, batch.count.is_first, {},
                    batch.skip);
  }

  static void update_one(const Options& options, const at::Tensor& parameter, at::Tensor gradient,
                         const OptimizerBuffers& buffers, UpdateCount count) {
    if (options.weight_decay != 0) gradient = gradient.add(parameter, options.weight_decay);
    if (options.momentum != 0) {
      const at::Tensor& velocity = buffers[0];
      velocity.mul_(options.momentum).add_(gradient, count.is_first ? 1 : 1 - options.dampening);
      gradient = options.nesterov ? gradient.add(velocity, options.momentum) : velocity;
    }
    parameter.add_(gradient, -options.lr);
  }

  // Without momentum and decay only the rows with a gradient change, so a large embedding need not be walked.
  static bool update_sparse(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient) {
    if (options.momentum != 0 || options.weight_decay != 0 || !parameter.is_contiguous()) return false;
    parameter.add_(gradient, options.maximize ? options.lr : -options.lr);
    return true;
  }
};

template <class AnyAdamOptions>
struct AdamRule : RuleDefaults {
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
};

template <>
struct UpdateRule<optim::AdamOptions> : AdamRule<optim::AdamOptions> {};

template <>
struct UpdateRule<optim::AdamWOptions> : AdamRule<optim::AdamWOptions> {};

template <>
struct UpdateRule<optim::MuonOptions> : RuleDefaults {
  using Options = optim::MuonOptions;
  static constexpr std::string_view name = "Muon";
  static constexpr std::array buffer_names{"momentum_buffer"};

  static std::size_t buffer_count(const Options& /*options*/) { return 1; }

  static void validate(const Options& options) {
    const OptionChecks check{name};
    check.not_negative("eps", options.eps);
    check.not_negative("lr", options.lr);
    check.fraction("momentum", options.momentum);
    check.within("ns_steps", options.ns_steps, 0, 99);
    check.not_negative("weight_decay", options.weight_decay);
  }

  static void check_parameter(const at::Tensor& parameter) {
    if (parameter.dim() == 2 && parameter.is_floating_point()) return;
    misconfigured("[Muon] takes only real matrices, got a {} tensor of shape {}. Give the others to AdamW.",
                  c10::toString(parameter.scalar_type()), c10::str(parameter.sizes()));
  }

  template <class MaybeConst>
  static void option_fields(MaybeConst& options, auto&& field) {
    static constexpr std::array<std::string_view, 3> scalings{"original", "match_rms_adamw", "spectral_unclamped"};
    std::vector<double> coefficients(options.ns_coefficients.begin(), options.ns_coefficients.end());
    std::int64_t steps = options.ns_steps;
    std::optional<std::string> scaling{scalings.at(static_cast<std::size_t>(options.adjust_lr_fn))};
    field("lr", options.lr);
    field("weight_decay", options.weight_decay);
    field("momentum", options.momentum);
    field("nesterov", options.nesterov);
    field("ns_coefficients", coefficients);
    field("eps", options.eps);
    field("ns_steps", steps);
    field("adjust_lr_fn", scaling);
    if constexpr (!std::is_const_v<MaybeConst>) {
      const auto* known = std::ranges::find(scalings, scaling.value_or("original"));
      if (known == scalings.end() || coefficients.size() != 3)
        throw StateError{"[Muon] the state has an unknown adjust_lr_fn, or other than three ns_coefficients."};
      options.adjust_lr_fn = static_cast<optim::MuonScaling>(known - scalings.begin());
      std::ranges::copy(coefficients, options.ns_coefficients.begin());
      options.ns_steps = steps;
    }
  }

  // The time goes into matrix products, so there is nothing to fuse.
  static bool has_kernel(const at::Tensor& /*parameter*/) { return false; }

  static void update_one(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient,
                         const OptimizerBuffers& buffers, UpdateCount /*count*/) {
    const at::Tensor& velocity = buffers[0].lerp_(gradient, 1 - options.momentum);
    const at::Tensor direction =
        orthogonalized(options.nesterov ? gradient.lerp(velocity, options.momentum) : velocity, options);
    parameter.mul_(1 - (options.lr * options.weight_decay)).add_(direction, -options.lr * scale(parameter, options));
  }

 private:
  /// Brings the singular values near 1. As in PyTorch this runs in bfloat16, on the side whose Gram matrix is smaller.
  static at::Tensor orthogonalized(const at::Tensor& matrix, const Options& options) {
    const auto [linear, cubic, quintic] = options.ns_coefficients;
    const bool is_tall = matrix.size(0) > matrix.size(1);
    at::Tensor wide = (is_tall ? matrix.t() : matrix).to(at::kBFloat16);
    wide = wide.div(wide.norm().clamp_min(options.eps));
    for (std::int64_t step = 0; step < options.ns_steps; ++step) {
      const at::Tensor gram = wide.mm(wide.t());
      wide = wide.addmm(gram.addmm(gram, gram, cubic, quintic), wide, linear);
    }
    return is_tall ? wide.t() : wide;
  }

  static double scale(const at::Tensor& matrix, const Options& options) {
    const auto rows = static_cast<double>(matrix.size(0));
    const auto columns = static_cast<double>(matrix.size(1));
    if (options.adjust_lr_fn == optim::MuonScaling::match_rms_adamw) return 0.2 * std::sqrt(std::max(rows, columns));
    return std::sqrt(std::max(options.adjust_lr_fn == optim::MuonScaling::original ? 1.0 : 0.0, rows / columns));
  }
};

}  // namespace fulmen::detail
