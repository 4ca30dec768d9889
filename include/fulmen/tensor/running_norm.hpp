#pragma once

#include <cstdint>
#include <memory>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <fulmen/base/named.hpp>
#include <fulmen/tensor/rank_link.hpp>

namespace fulmen {

/// The options of `RunningNorm`.
struct RunningNormOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::int64_t dim = -1;  ///< The input's dimension that holds the features, such as 1 for the channels of images.
  double eps = 0;         ///< Added to the variance. A feature whose variance is still 0 is only shifted.
};

/// Standardizes each feature by its running mean and variance. They cover all input seen in training mode, on all
/// ranks.
class RunningNormImpl : public torch::nn::Module, public detail::LinkedToRanks {
 public:
  explicit RunningNormImpl(std::int64_t features, const RunningNormOptions& options = {});

  // They stay in float64, whatever the module is cast to.
  at::Tensor count;     ///< The values seen of each feature.
  at::Tensor mean;      ///< By feature.
  at::Tensor variance;  ///< By feature, and of the values themselves, without Bessel's correction.

  /// In training mode it first takes the input into its statistics, and all ranks must call it equally often.
  at::Tensor forward(const at::Tensor& input);

  /// The reverse, which changes no statistics. It turns a network's output into a target's units.
  [[nodiscard]] at::Tensor inverse(const at::Tensor& standardized) const;

  /// It moves, but is never cast.
  void to(c10::Device device, c10::ScalarType /*dtype*/, bool non_blocking = false) override {
    to(device, non_blocking);
  }
  void to(c10::ScalarType /*dtype*/, bool /*non_blocking*/ = false) override {}
  void to(c10::Device device, bool non_blocking = false) override { Module::to(device, non_blocking); }

 private:
  /// In float64, with the features last.
  [[nodiscard]] at::Tensor widened(const at::Tensor& input) const;
  [[nodiscard]] at::Tensor like(const at::Tensor& input, const at::Tensor& wide) const;
  [[nodiscard]] at::Tensor deviation() const;
  [[nodiscard]] at::Tensor on_all_ranks(const at::Tensor& own) const;
  void update_statistics(const at::Tensor& wide);

  RunningNormOptions options_;
};

/// The holder of a `RunningNormImpl`, as in `RunningNorm{48}`.
class RunningNorm : public torch::nn::ModuleHolder<RunningNormImpl> {
 public:
  explicit RunningNorm(std::int64_t features, const RunningNormOptions& options = {})
      : ModuleHolder{std::make_shared<RunningNormImpl>(features, options)} {}
  using ModuleHolder::ModuleHolder;
};

}  // namespace fulmen
