#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/ops/full.h>
#include <torch/nn/module.h>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/policies/distributed/weight_sync.hpp>
#include <fulmen/protocol/tags.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/rank_link.hpp>

namespace fulmen::detail {

/// What `Ddp` and `Sharded` both do in a run. It keeps the ranks' buffers and stop requests equal.
template <Communicator C>
class RanksInStep {
 public:
  RanksInStep(std::string_view owner, C& communicator, const RunContext& run, const torch::nn::Module& module,
              bool shares_buffers)
      : communicator_{communicator}, buffers_{defined_only(module.buffers())}, shares_buffers_{shares_buffers} {
    broadcast_module(communicator, module, owner);
    if (communicator.size() > 1 && run.entry_point() == Stage::fit) link_layers(run, module);
  }
  RanksInStep(const RanksInStep&) = delete;
  RanksInStep& operator=(const RanksInStep&) = delete;
  ~RanksInStep() {
    if (link_) link_->sum = nullptr;
  }

  /// Inside an accumulation window, requests wait for its end.
  StopRequests share_stop_requests(RunContext& run, StopRequests own) {
    if (communicator_.size() == 1) return own;
    if (accumulating_) return run.agreed_stop_requests();
    const at::Tensor all = communicator_.all_gather(at::full({}, std::int64_t{own.bits}, at::kLong));
    for (const std::int64_t bits : std::span{values_of<std::int64_t>(all), static_cast<std::size_t>(all.numel())}) {
      own.bits |= static_cast<std::uint32_t>(bits);
    }
    return own;
  }

  void on_train_batch_start() { buffers_differ_ = true; }

  void share_buffers(RunContext& /*run*/) {
    accumulating_ = false;
    if (shares_buffers_ && std::exchange(buffers_differ_, false)) broadcast_tensors(communicator_, buffers_);
  }

  /// Another party's hook may have changed the buffers again.
  template <class Run>
  void on_train_batch_end(Run& run) {
    accumulating_ = !run.is_stepping_batch();
    if (accumulating_ || Run::template parties_with<hooks::on_train_batch_end> == 1) return;
    buffers_differ_ = true;
    share_buffers(run);
  }

  void skip_backward(RunContext& run, auto&& next) {
    if (link_ && link_->awaits_backward && run.world_size() > 1) {
      misconfigured(
          "[SyncBatchNorm] all ranks must run backward through it, but this step has no loss, or a weight of 0. Return "
          "loss * 0 instead.");
    }
    next();
  }

  /// `on_train_end` may put other values in their place, as `WeightAveraging` does.
  void post_training(RunContext& /*run*/, auto& next) {
    if (buffers_differ_) trained_buffers_ = deep_copy(buffers_);
    next();
  }

  /// The checkpoint's weights hold rank 0's buffers. These are all ranks', if they may differ.
  [[nodiscard]] State state_dict() {
    if (!buffers_differ_ || buffers_.empty()) return State::List{};
    return all_gather_states(communicator_, trained_buffers_.is_none() ? State(buffers_) : trained_buffers_);
  }

  void load_state_dict(const State& ranks) {
    if (std::ssize(ranks.list()) != communicator_.size()) return;
    const State::List& own = ranks.list().at(static_cast<std::size_t>(communicator_.rank())).list();
    const at::NoGradGuard no_grad;
    for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].copy_(own.at(i).as<at::Tensor>());
    buffers_differ_ = true;
  }

 protected:
  [[nodiscard]] C& communicator() const { return communicator_; }

  /// Whether gradients may leave while backward goes on. They may not if a hook can yet edit them, since an edit
  /// through `data()` leaves no trace, nor if layers communicate in backward, whose messages must keep their order.
  template <class Run>
  [[nodiscard]] bool may_overlap() const {
    using Bound = std::remove_cvref_t<decltype(std::declval<Run&>().accelerator())>;
    return Run::template parties_with<hooks::on_after_backward> == 0 &&
           Run::template parties_with<calls::backward> <= (Bound::capabilities.replays_backward ? 2 : 1) &&
           Run::template parties_with<calls::post_backward> == 0 && !link_;
  }

 private:
  void link_layers(const RunContext& run, const torch::nn::Module& module) {
    for (const auto& nested : module.modules(/*include_self=*/false)) {
      auto* layer = dynamic_cast<LinkedToRanks*>(nested.get());
      if (layer == nullptr) continue;
      if (!link_) link_ = c10::make_intrusive<RankLink>();
      link_->sum = [this](const at::Tensor& own) { return all_reduced(communicator_, own, ReduceOp::sum); };
      link_->loss_divisor = [&run] { return run.gradient_window(run.optimizer_idx()).divisor; };
      layer->link_ranks(link_);
    }
  }

  C& communicator_;
  std::vector<at::Tensor> buffers_;
  State trained_buffers_;
  bool shares_buffers_;
  bool buffers_differ_ = false;
  bool accumulating_ = false;
  c10::intrusive_ptr<RankLink> link_;
};

}  // namespace fulmen::detail
