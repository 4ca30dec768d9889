#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <fulmen/comm/communicator.hpp>
#include <fulmen/policies/distributed/gradient_bucket.hpp>
#include <fulmen/policies/distributed/gradient_hook.hpp>

namespace fulmen::detail {

/// Sums the gradients of one optimizer's parameters over the ranks. All ranks send the same buckets in the same order
/// whatever their graphs were, so parameters that some or all of them did not use need no search and no option.
///
/// The last bucket ends with a ledger, which saves further messages: how many ranks had each gradient, and the window's
/// weight. If the buckets are on a GPU the ledger travels alone, since the host would have to wait for the device to
/// read it. `c10d::Reducer` is of no use here: it needs a `ProcessGroup` and one backward per sum, and it has no
/// weights.
template <Communicator C>
class GradientReducer {
 public:
  /// `parameters` are distinct and not empty.
  GradientReducer(C& communicator, std::vector<at::Tensor> parameters, std::int64_t bucket_bytes)
      : communicator_{communicator}, parameters_{std::move(parameters)} {
    std::ranges::reverse(parameters_);       // about the order in which backward reaches them
    ledger_.resize(parameters_.size() + 2);  // then whether a bucket is stale, and the weight
    buckets_ = make_buckets(parameters_, bucket_bytes, std::ssize(ledger_));
    waiting_.resize(buckets_.size() - 1);
    if constexpr (SumsInBackground<C>) hook_early_buckets();
  }

  [[nodiscard]] bool serves(const std::vector<at::Tensor>& parameters) const {
    return std::equal(parameters.rbegin(), parameters.rend(), parameters_.begin(), parameters_.end(),
                      [](const at::Tensor& left, const at::Tensor& right) { return left.is_same(right); }) &&
           std::ranges::all_of(buckets_, &GradientBucket::fits);
  }

  [[nodiscard]] bool under_way() const noexcept { return sent_ > 0; }

  /// Runs the last `backward` before a `sum` with this `factor`, and sends each bucket off as soon as it is complete.
  template <class Backward>
  void overlap(double factor, Backward&& backward) {
    if (hooks_.empty() || under_way()) return std::forward<Backward>(backward)();
    for (std::size_t i = 0; i < waiting_.size(); ++i) waiting_[i] = buckets_[i].size();
    early_factor_ = factor;
    armed_ = true;
    std::forward<Backward>(backward)();
    armed_ = false;
    // A hook of the user's may communicate next, and by then all ranks must have sent equally many.
    while (sent_ < waiting_.size()) send_next(factor);
  }

  /// Sums `factor` times the gradients, and returns the sum of `weight`. The gradients do not change until `deliver`.
  [[nodiscard]] double sum(double factor, double weight) {
    const auto early = std::span{buckets_}.first(sent_);
    const bool stale = under_way() && (factor != early_factor_ || std::ranges::any_of(early, &GradientBucket::stale));
    while (sent_ < waiting_.size()) send_next(factor);

    const auto stale_entry = std::ranges::transform(parameters_, ledger_.begin(), has_gradient).out;
    *stale_entry = stale ? 1 : 0;
    ledger_.back() = weight;
    const at::Tensor ledger = at::from_blob(ledger_.data(), {std::ssize(ledger_)}, at::kDouble);
    const at::Tensor& spare = buckets_.back().spare();
    if (spare.is_cpu()) spare.copy_(ledger);
    send_next(factor);
    if (!spare.is_cpu()) communicator_.all_reduce(ledger, ReduceOp::sum);
    finish();
    if (spare.is_cpu()) ledger.copy_(spare);

    if (*stale_entry != 0) {
      hooks_.clear();  // something edits gradients after backward, and would do so again
      while (sent_ < waiting_.size()) send_next(factor);
      finish();
    }
    return ledger_.back();
  }

  /// Replaces the gradients with `factor` times the last sum.
  void deliver(double factor) {
    for (std::span<const double> users = ledger_; GradientBucket& bucket : buckets_) {
      bucket.unpack(factor, users);
      users = users.subspan(bucket.size());
    }
  }

 private:
  static double has_gradient(const at::Tensor& parameter) { return parameter.grad().defined() ? 1 : 0; }

  void hook_early_buckets() {
    auto parameter = parameters_.begin();
    for (std::size_t bucket = 0; bucket < waiting_.size(); ++bucket) {
      for (std::size_t i = 0; i < buckets_[bucket].size(); ++i, ++parameter) {
        if (parameter->requires_grad()) hooks_.emplace_back(*parameter, [this, bucket] { arrive(bucket); });
      }
    }
  }

  void arrive(std::size_t bucket) {
    const std::scoped_lock lock{mutex_};  // autograd has a thread per device
    if (!armed_ || waiting_[bucket] == 0) return;
    --waiting_[bucket];
    while (sent_ < waiting_.size() && waiting_[sent_] == 0) send_next(early_factor_);
  }

  void send_next(double factor) {
    GradientBucket& bucket = buckets_[sent_++];
    bucket.pack(factor);
    detail::start_sum(communicator_, bucket.buffer());
  }

  void finish() {
    sent_ = 0;
    if constexpr (SumsInBackground<C>) communicator_.finish_sums();
  }

  C& communicator_;
  std::vector<at::Tensor> parameters_;
  std::vector<GradientBucket> buckets_;
  std::vector<double> ledger_;
  std::vector<std::size_t> waiting_;  // for each bucket but the last, the gradients that it still lacks
  std::size_t sent_ = 0;
  double early_factor_ = 1;
  bool armed_ = false;
  std::mutex mutex_;
  std::deque<GradientHook> hooks_;
};

}  // namespace fulmen::detail
