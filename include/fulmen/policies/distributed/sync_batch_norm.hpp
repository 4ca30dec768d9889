#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/modules/batchnorm.h>

#include <fulmen/tensor/rank_link.hpp>

namespace fulmen {

/// Batch norm over the rows of all ranks. It takes inputs of two or more dimensions. It has the options and weights of
/// LibTorch's layer, and acts like that layer in eval mode and outside a run of `Ddp` or `Sharded`.
class SyncBatchNormImpl : public torch::nn::BatchNormImplBase<1, SyncBatchNormImpl>, public detail::LinkedToRanks {
 public:
  using BatchNormImplBase::BatchNormImplBase;

  /// In training, all ranks must call it equally often, and all must run backward through it. Fewer than two values in
  /// a channel leave the running statistics as they are.
  at::Tensor forward(const at::Tensor& input);

 protected:
  void _check_input_dim(const at::Tensor& input) override;

 private:
  struct Statistics {
    at::Tensor count, mean, variance;
  };

  /// The squares are about each rank's own mean, and are joined in float64, so that a large mean costs no digits.
  [[nodiscard]] Statistics statistics(const at::Tensor& input) const;

  /// Fewer than two values tell nothing of the variance, so such a batch does not count. No GPU waits for that choice.
  void track(const at::Tensor& count, const at::Tensor& mean, const at::Tensor& variance);
};

/// The holder of a `SyncBatchNormImpl`, as in `SyncBatchNorm{64}`.
class SyncBatchNorm : public torch::nn::ModuleHolder<SyncBatchNormImpl> {
 public:
  using ModuleHolder::ModuleHolder;
};

}  // namespace fulmen
