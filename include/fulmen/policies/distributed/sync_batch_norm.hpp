#pragma once

#include <utility>

#include <ATen/core/Tensor.h>
#include <torch/nn/modules/batchnorm.h>

#include <fulmen/tensor/rank_link.hpp>

namespace fulmen {

class SyncBatchNormImpl;

namespace detail {

inline void link_ranks(SyncBatchNormImpl& layer, c10::intrusive_ptr<RankLink> link);

}  // namespace detail

/// Batch norm over the rows of all ranks, for inputs of any number of dimensions. It has the options, weights and names
/// of LibTorch's, and is that in eval mode and outside a run of `Ddp` or `Sharded`.
class SyncBatchNormImpl : public torch::nn::BatchNormImplBase<1, SyncBatchNormImpl> {
 public:
  using BatchNormImplBase::BatchNormImplBase;

  /// In training, all ranks must call it equally often, and all must run backward through it.
  at::Tensor forward(const at::Tensor& input);

 protected:
  void _check_input_dim(const at::Tensor& input) override;

 private:
  friend void detail::link_ranks(SyncBatchNormImpl& layer, c10::intrusive_ptr<detail::RankLink> link);

  struct Statistics {
    at::Tensor count, mean, variance;
  };

  /// The squares are about each rank's own mean, and are joined in float64, so that a large mean costs no digits.
  [[nodiscard]] Statistics statistics(const at::Tensor& input) const;

  /// Fewer than two values tell nothing of the variance, so such a batch does not count. No GPU waits for that choice.
  void track(const at::Tensor& count, const at::Tensor& mean, const at::Tensor& variance);

  c10::intrusive_ptr<detail::RankLink> link_;
};

namespace detail {

inline void link_ranks(SyncBatchNormImpl& layer, c10::intrusive_ptr<RankLink> link) { layer.link_ = std::move(link); }

}  // namespace detail

/// Holds one, as LibTorch's layers are held: `SyncBatchNorm{64}`.
class SyncBatchNorm : public torch::nn::ModuleHolder<SyncBatchNormImpl> {
 public:
  using ModuleHolder::ModuleHolder;
};

}  // namespace fulmen
