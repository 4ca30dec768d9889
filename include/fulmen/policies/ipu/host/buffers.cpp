#include <algorithm>
#include <cstddef>
#include <utility>

#include <ATen/core/grad_mode.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/buffers.hpp>
#include <fulmen/policies/ipu/layout.hpp>

namespace fulmen::detail::ipu {

void ReplicaBuffers::Turn::swap() {
  for (std::size_t i = 0; replica_ != nullptr && i < buffers_.size(); ++i) {
    buffers_[i].set_data(std::exchange((*replica_)[i], buffers_[i].variable_data()));
  }
}

ReplicaBuffers::ReplicaBuffers(Tensors buffers, const Options& options)
    : buffers_{std::move(buffers)},
      replicas_{options.replication_factor()},
      shared_{options.broadcast_buffers() && Layout{options}.groups > 1} {}

void ReplicaBuffers::attach() {
  const bool all = shared_ || copies_.empty();
  copies_.resize(static_cast<std::size_t>(shared_ ? 1 : replicas_ - 1), Tensors(buffers_.size()));
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (!all && version(buffers_[i]) == versions_[i]) continue;
    for (Tensors& copy : copies_) copy[i] = buffers_[i].detach().clone();
  }
}

void ReplicaBuffers::end_call() { std::ranges::transform(buffers_, versions_.begin(), version); }

ReplicaBuffers::Turn ReplicaBuffers::turn(std::int64_t replica) {
  return {buffers_, shared_ || replica == 0 ? nullptr : &copies_.at(static_cast<std::size_t>(replica - 1))};
}

void ReplicaBuffers::check_constant() const {
  const auto same = [](const at::Tensor& now, const at::Tensor& before) {
    return now.equal(before) || (now.sizes() == before.sizes() && now.isclose(before, 0, 0, true).all().item<bool>());
  };
  if (!shared_ || std::equal(buffers_.begin(), buffers_.end(), copies_[0].begin(), same)) return;
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].resize_as_(copies_[0][i]).copy_(copies_[0][i]);
  misconfigured(
      "[ipu] the model changes a buffer, as batch norm does, but its {} replicas share their buffers. Set "
      "broadcast_buffers(false) to give each its own.",
      replicas_);
}

}  // namespace fulmen::detail::ipu
