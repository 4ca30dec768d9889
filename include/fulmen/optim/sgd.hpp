#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include <torch/version.h>

#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>

namespace fulmen::optim {

/// The options of `SGD`, with PyTorch's defaults.
struct SGDOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double dampening = 0;     ///< The share of each gradient that is kept out of the momentum.
  double lr = 1e-3;         ///< The learning rate.
  bool maximize = false;    ///< Climb the gradient.
  double momentum = 0;      ///< The share of the last direction that is kept.
  bool nesterov = false;    ///< Look ahead along the momentum. Needs momentum and no dampening.
  double weight_decay = 0;  ///< The L2 penalty.
};

}  // namespace fulmen::optim

namespace fulmen::detail {

struct SgdRule {
  using Options = optim::SGDOptions;
  static constexpr std::string_view name = "SGD";
  static constexpr std::array buffer_names{"momentum_buffer"};
  static constexpr bool counts_steps = false;

  static std::size_t buffer_count(const Options& options) { return options.momentum != 0 ? 1 : 0; }

  static void validate(const Options& options);

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr);
    field("momentum", options.momentum);
    field("dampening", options.dampening);
    field("weight_decay", options.weight_decay);
    field("nesterov", options.nesterov);
    field.optional("maximize", options.maximize);
  }

  // LibTorch's kernel for the CPU left most 16-bit weights unmoved in 2.7 and 2.13, and is right in 2.14.1.
  static bool has_kernel(const at::Tensor& parameter);

  /// Whether a first update is like any other from a momentum of zeros.
  static bool starts_from_zeros(const Options& options) { return options.momentum == 0 || options.dampening == 0; }

  static void update_fused(const Options& options, FusedBatch& batch);

  static void update_one(const Options& options, const at::Tensor& parameter, at::Tensor gradient,
                         const OptimizerBuffers& buffers, UpdateCount count);

  // Without momentum and decay only the rows with a gradient change, so a large embedding need not be walked.
  static bool update_sparse(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient);
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Stochastic gradient descent on LibTorch's fused kernel: `SGD{parameters(), {.lr = 0.1, .momentum = 0.9}}`.
class SGD : public detail::FusedOptimizer<detail::SgdRule> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

}  // namespace fulmen::optim
