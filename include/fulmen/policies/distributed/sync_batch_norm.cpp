#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/csrc/autograd/custom_function.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/distributed/sync_batch_norm.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

namespace {

struct SumOverRanks : torch::autograd::Function<SumOverRanks> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& own,
                            const c10::intrusive_ptr<detail::RankLink>& link) {
    context->saved_data["link"] = c10::IValue::make_capsule(link);
    return link->sum(own);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& seeds) {
    const auto link = c10::static_intrusive_pointer_cast<detail::RankLink>(context->saved_data["link"].toCapsule());
    if (!link->sum)
      detail::misconfigured("[SyncBatchNorm] backward came after the run had ended. Call it within the run.");
    link->awaits_backward = false;
    const double divisor = link->loss_divisor();
    return {apply(seeds[0] * divisor, link) / divisor, {}};
  }
};

}  // namespace

at::Tensor SyncBatchNormImpl::forward(const at::Tensor& input) {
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

void SyncBatchNormImpl::_check_input_dim(const at::Tensor& input) {
  if (input.dim() >= 2 && input.size(1) == options.num_features()) return;
  detail::misconfigured("[SyncBatchNorm] the input must be [rows, {}, ...], got {}.", options.num_features(),
                        c10::str(input.sizes()));
}

SyncBatchNormImpl::Statistics SyncBatchNormImpl::statistics(const at::Tensor& input) const {
  const at::Tensor rows = input.transpose(0, 1).flatten(1);
  const auto own_count = static_cast<double>(rows.size(1));
  const at::Tensor own_mean = rows.sum(1) / std::max(1.0, own_count);
  const at::Tensor squares = (rows - own_mean.unsqueeze(1)).square().sum(1).to(at::kDouble);
  const at::Tensor precise = own_mean.to(at::kDouble);
  const at::Tensor own =
      at::stack({at::full_like(precise, own_count), precise * own_count, squares + (precise.square() * own_count)});
  const at::Tensor all = SumOverRanks::apply(own, link_);
  const at::Tensor count = all[0].detach();
  const at::Tensor divisor = count.clamp_min(1);
  const at::Tensor mean = all[1] / divisor;
  return {count, mean, (all[2] / divisor - mean.square()).clamp_min(0)};
}

void SyncBatchNormImpl::track(const at::Tensor& count, const at::Tensor& mean, const at::Tensor& variance) {
  const at::Tensor counts = (count[0] > 1).to(at::kDouble);
  num_batches_tracked.add_(counts.to(num_batches_tracked.scalar_type()));
  const at::Tensor share =
      options.momentum() ? counts * *options.momentum() : counts / num_batches_tracked.clamp_min(1);
  running_mean.copy_(running_mean.to(at::kDouble).lerp(mean, share));
  running_var.copy_(running_var.to(at::kDouble).lerp(variance * count / (count - 1).clamp_min(1), share));
}

}  // namespace fulmen
