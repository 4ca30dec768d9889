#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/zeros.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/comm/collectives.hpp>
#include <fulmen/policies/distributed/gradient_hook.hpp>
#include <fulmen/policies/distributed/weight_sync.hpp>
#include <fulmen/run/accumulation.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

struct NoBackward {
  void operator()() const {}
};

/// Moves the gradients of one optimizer's parameters to the ranks that own them, and the new weights back.
///
/// That is a reduce-scatter and an all-gather of uneven parts, made as c10d makes those: a sum to one rank and a
/// broadcast for each part. That is quicker than Gloo's reduce-scatter. A round changes where the gradients are, but
/// not their sum over the ranks, each times its window's divisor. So any number of rounds may precede an update.
template <Communicator C>
class ShardReducer {
 public:
  /// `parameters` are distinct, and require gradients.
  ShardReducer(C& communicator, std::vector<at::Tensor> parameters, const std::vector<int>& owners,
               std::int64_t bucket_bytes)
      : communicator_{communicator}, parameters_{std::move(parameters)}, owners_{owners} {
    make_buckets(bucket_bytes / communicator.size());  // each owner fills one at a time
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      for (const std::size_t index : buckets_[bucket].members) {
        shapes_[index] = parameters_[index].sizes().vec();
        hooks_.emplace_back(parameters_[index], [this, bucket, index] { arrive(bucket, index); });
      }
    }
  }

  [[nodiscard]] bool serves(const std::vector<at::Tensor>& parameters) const {
    return std::ranges::equal(parameters, parameters_, &at::Tensor::is_same) &&
           std::ranges::equal(parameters, shapes_,
                              [](const at::Tensor& each, const auto& shape) { return each.sizes() == shape; });
  }

  /// Sends each bucket off as soon as `backward` has completed it, and the rest afterwards. Returns the ranks' weight.
  template <class Backward>
  double round(GradientWindow window, Backward&& backward) {
    divisor_ = window.divisor;
    ledger_.assign(parameters_.size() + 2, 0);
    for (Bucket& bucket : buckets_) bucket.waiting = bucket.members.size();
    sent_ = 0;
    {
      const ScopedValue listening{is_armed_, true};
      std::forward<Backward>(backward)();
    }
    while (sent_ < buckets_.size()) send_next();
    finish();
    ledger_.back() = window.weight;
    communicator_.all_reduce(at::from_blob(ledger_.data(), {std::ssize(ledger_)}, at::kDouble), ReduceOp::sum);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (ledger_[i] == 0) parameters_[i].mutable_grad().reset();  // no rank had one
    }
    return came_late() > 0 ? round(window, NoBackward{}) : ledger_.back();
  }

  void share_weights() const {
    for (int rank = 0; rank < communicator_.size(); ++rank) {
      std::vector<at::Tensor> owned;
      for (std::size_t i = 0; i < parameters_.size(); ++i) {
        if (owners_[i] == rank) owned.push_back(parameters_[i]);
      }
      broadcast_tensors(communicator_, owned, rank);
    }
  }

 private:
  struct Bucket {
    int owner;
    std::vector<std::size_t> members{};  ///< From the last parameter to the first, about as backward reaches them.
    std::int64_t bytes = 0;
    std::size_t waiting = 0;
  };

  /// A large parameter has a bucket to itself, so that its gradient travels without a copy.
  void make_buckets(std::int64_t capacity) {
    std::map<int, std::size_t> open;
    for (std::size_t index = parameters_.size(); index-- > 0;) {
      const at::TensorOptions options = wire_options(parameters_[index]);
      const auto bytes = wire_size(parameters_[index]) * static_cast<std::int64_t>(options.dtype().itemsize());
      const auto has_room = [&](const Bucket& bucket) {
        const at::TensorOptions theirs = wire_options(parameters_[bucket.members.front()]);
        return bucket.bytes + bytes <= capacity && theirs.dtype() == options.dtype() &&
               theirs.device() == options.device();
      };
      const int owner = owners_[index];
      const bool is_large = bytes > capacity / 8;
      const bool joins = !is_large && open.contains(owner) && has_room(buckets_[open[owner]]);
      if (!joins && !is_large) open[owner] = buckets_.size();
      Bucket& bucket = joins ? buckets_[open[owner]] : buckets_.emplace_back(Bucket{owner});
      bucket.members.push_back(index);
      bucket.bytes += bytes;
    }
    std::ranges::sort(buckets_, std::greater{}, [](const Bucket& bucket) { return bucket.members.back(); });
  }

  /// The ledger counts the ranks that had each gradient. Then comes whether a gradient came after its bucket had left,
  /// and last the weight.
  double& came_late() { return ledger_[parameters_.size()]; }

  void arrive(std::size_t bucket, std::size_t index) {
    const std::scoped_lock lock{mutex_};  // autograd has a thread per device
    if (!is_armed_) return;
    if (bucket < sent_) ledger_[index] = came_late() = 1;
    if (buckets_[bucket].waiting > 0) --buckets_[bucket].waiting;
    while (sent_ < buckets_.size() && buckets_[sent_].waiting == 0) send_next();
  }

  /// One message is under way at a time, so gradients do not pile up behind a slow network.
  void send_next() {
    const at::NoGradGuard no_grad;
    finish();
    const Bucket& bucket = buckets_[sent_++];
    std::vector<at::Tensor> parts;
    for (const std::size_t index : bucket.members) {
      const at::Tensor& parameter = parameters_[index];
      const at::TensorOptions options = wire_options(parameter);
      const at::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
      ledger_[index] = gradient.defined() ? 1 : 0;
      parts.push_back(gradient.defined() ? as_real(gradient.to_dense().resolve_conj()).to(options).contiguous().view(-1)
                                         : at::zeros({wire_size(parameter)}, options));
    }
    message_ = parts.size() == 1 ? parts.front() : at::cat(parts);
    if (divisor_ != 1) message_.mul_(divisor_);
    if constexpr (SumsInBackground<C> && requires { communicator_.start_sum_on(message_, 0); }) {
      communicator_.start_sum_on(message_, bucket.owner);
    } else {
      detail::start_sum(communicator_, message_);
    }
  }

  void finish() {
    if (!message_.defined()) return;
    if constexpr (SumsInBackground<C>) communicator_.finish_sums();
    const at::Tensor sum = std::exchange(message_, {});
    const Bucket& bucket = buckets_[sent_ - 1];
    if (bucket.owner != communicator_.rank()) return;
    const at::NoGradGuard no_grad;
    if (divisor_ != 1) sum.div_(divisor_);
    for (std::int64_t offset = 0; const std::size_t index : bucket.members) {
      const at::Tensor& parameter = parameters_[index];
      at::Tensor part = sum.narrow(0, offset, wire_size(parameter));
      offset += part.numel();
      if (parameter.is_complex()) part = at::view_as_complex(part.clone().view({parameter.numel(), 2}));
      part = part.view(parameter.sizes()).detach();
      if (part.dtype() != parameter.dtype() || !parameter.is_contiguous()) part = at::empty_like(parameter).copy_(part);
      at::Tensor& gradient = parameter.mutable_grad();
      gradient = gradient.defined() ? part.add_(gradient) : part;
    }
  }

  C& communicator_;
  std::vector<at::Tensor> parameters_;
  std::vector<int> owners_;
  std::vector<std::vector<std::int64_t>> shapes_{parameters_.size()};
  std::vector<Bucket> buckets_;
  std::vector<double> ledger_;
  at::Tensor message_;  // of the bucket that was sent last
  std::size_t sent_ = 0;
  double divisor_ = 1;
  bool is_armed_ = false;
  std::mutex mutex_;
  std::deque<GradientHook> hooks_;
};

}  // namespace fulmen::detail
