#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

class SyncBatchNormImpl;

namespace detail {

/// What a run lends to the layers that need all ranks.
struct RankLink : torch::CustomClassHolder {
  std::function<at::Tensor(const at::Tensor&)> sum;
  /// What this rank's loss has been divided by. It differs between ranks whose batches have different weights.
  std::function<double()> loss_divisor;
  bool awaits_backward = false;
};

inline void link_ranks(SyncBatchNormImpl& layer, c10::intrusive_ptr<RankLink> link);

struct SumOverRanks : torch::autograd::Function<SumOverRanks> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& own,
                            const c10::intrusive_ptr<RankLink>& link) {
    context->saved_data["link"] = c10::IValue::make_capsule(link);
    return link->sum(own);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& seeds) {
    const auto link = c10::static_intrusive_pointer_cast<RankLink>(context->saved_data["link"].toCapsule());
    if (!link->sum) misconfigured("[SyncBatchNorm] backward came after the run had ended. Call it within the run.");
    link->awaits_backward = false;
    const double divisor = link->loss_divisor();
    return {apply(seeds[0] * divisor, link) / divisor, {}};
  }
};

}  // namespace detail

/// Batch norm over the rows of all ranks, for inputs of any number of dimensions. It has the options, weights and names
/// of LibTorch's, and is that in eval mode and outside a run of `Ddp` or `Sharded`.
class SyncBatchNormImpl : public torch::nn::BatchNormImplBase<1, SyncBatchNormImpl> {
 public:
  using BatchNormImplBase::BatchNormImplBase;

  /// In training, all ranks must call it equally often, and all must run backward through it.
  at::Tensor forward(const at::Tensor& input) {
    if (!is_training() || !link_ || !link_->sum) return BatchNormImplBase::forward(input);
    _check_input_dim(input);
    link_->awaits_backward |= input.requires_grad() && c10::GradMode::is_enabled();
    const at::Tensor wide = input.to(detail::at_least_float(input.scalar_type()));
    const auto [count, mean, variance] = statistics(wide);
    if (options.track_running_stats()) track(count, mean.detach(), variance.detach());
    std::vector<std::int64_t> by_channel(static_cast<std::size_t>(input.dim()), 1);
    by_channel[1] = -1;
    const auto spread = [&](const at::Tensor& values) { return values.to(wide.scalar_type()).view(by_channel); };
    const at::Tensor scale = (variance + options.eps()).rsqrt();
    const at::Tensor centred = wide - spread(mean);
    const at::Tensor output =
        options.affine() ? spread(bias).addcmul(centred, spread(scale * weight)) : centred * spread(scale);
    return output.to(input.scalar_type());
  }

 protected:
  void _check_input_dim(const at::Tensor& input) override {
    if (input.dim() >= 2 && input.size(1) == options.num_features()) return;
    detail::misconfigured("[SyncBatchNorm] the input must be [rows, {}, ...], got {}.", options.num_features(),
                          c10::str(input.sizes()));
  }

 private:
  friend void detail::link_ranks(SyncBatchNormImpl& layer, c10::intrusive_ptr<detail::RankLink> link);

  struct Statistics {
    at::Tensor count, mean, variance;
  };

  /// The squares are about each rank's own mean, and are joined in float64, so that a large mean costs no digits.
  [[nodiscard]] Statistics statistics(const at::Tensor& input) const {
    const at::Tensor rows = input.transpose(0, 1).flatten(1);
    const auto own_count = static_cast<double>(rows.size(1));
    const at::Tensor own_mean = rows.sum(1) / std::max(1.0, own_count);
    const at::Tensor squares = (rows - own_mean.unsqueeze(1)).square().sum(1).to(at::kDouble);
    const at::Tensor precise = own_mean.to(at::kDouble);
    const at::Tensor own =
        at::stack({at::full_like(precise, own_count), precise * own_count, squares + (precise.square() * own_count)});
    const at::Tensor all = detail::SumOverRanks::apply(own, link_);
    const at::Tensor count = all[0].detach();
    const at::Tensor divisor = count.clamp_min(1);
    const at::Tensor mean = all[1] / divisor;
    return {count, mean, (all[2] / divisor - mean.square()).clamp_min(0)};
  }

  /// Fewer than two values tell nothing of the variance, so such a batch does not count. No GPU waits for that choice.
  void track(const at::Tensor& count, const at::Tensor& mean, const at::Tensor& variance) {
    const at::Tensor counts = (count[0] > 1).to(at::kDouble);
    num_batches_tracked.add_(counts.to(num_batches_tracked.scalar_type()));
    const at::Tensor share =
        options.momentum() ? counts * *options.momentum() : counts / num_batches_tracked.clamp_min(1);
    running_mean.copy_(running_mean.to(at::kDouble).lerp(mean, share));
    running_var.copy_(running_var.to(at::kDouble).lerp(variance * count / (count - 1).clamp_min(1), share));
  }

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
