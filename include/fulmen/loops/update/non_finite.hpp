#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/ops/scalar_tensor.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/gradients.hpp>

// What the option `on_non_finite` does to an update.

namespace fulmen::detail {

inline constexpr std::int64_t most_dropped_in_a_row = 20;

inline LossWatch::Step present_step(const RunContext& run, LossWatch::Subject subject = LossWatch::Subject::loss,
                                    std::int64_t optimizer_idx = 0) {
  return {run.global_step(), run.current_epoch(), run.batch_idx(), subject, optimizer_idx};
}

/// The loss scale, if the precision has one. It may wait for a GPU.
template <class Parts>
std::optional<double> loss_scale([[maybe_unused]] Parts& parts) {
  if constexpr (requires { double{parts.accelerator.precision().scale()}; }) {
    return parts.accelerator.precision().scale();
  } else {
    return std::nullopt;
  }
}

/// 1 on the device if a gradient is not finite, and else 0. Without gradients it is undefined, unless it `is_needed`.
at::Tensor gradients_flag(const std::vector<at::Tensor>& parameters, c10::Device device, bool is_needed);

/// Has a GPU put zeros in place of the gradients if `flag` holds 1.
void zero_gradients_if(const at::Tensor& flag, const std::vector<at::Tensor>& parameters);

/// Keeps one update of one optimizer from making the weights NaN or infinite.
template <class Parts, class Optimizer>
class UpdateGuard {
 public:
  UpdateGuard(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx)
      : parts_{parts}, optimizer_{optimizer}, optimizer_idx_{optimizer_idx} {}

  /// Call it whenever the gradients are finished.
  void check_gradients() {
    if (!is_on() || !start_.empty()) return;  // a line search is judged by where it ends
    bool searches = false;
    if constexpr (may_need_closure_v<Optimizer>)
      searches =
          parts_.configured[static_cast<std::size_t>(optimizer_idx_)].takes_closure && needs_closure_now(optimizer_);
    if (!parts_.run.device().is_cpu() && action() == NonFinite::guard && !searches) return leave_to_device();
    if (!is_sound()) {
      is_dropped_ = true;
      drop_gradients(optim::parameters(optimizer_));
    } else if (searches) {
      for (const at::Tensor& parameter : optim::parameters(optimizer_)) start_.push_back(parameter.detach().clone());
    }
  }

  /// Call it after the optimizer's step. Returns whether the update is known to have been dropped.
  bool finish() {
    if (!is_on()) return false;
    if constexpr (may_need_closure_v<Optimizer>) {
      if (!start_.empty()) check_search();
    }
    const auto step = present_step(parts_.run, LossWatch::Subject::update, optimizer_idx_);
    flag_.defined() ? parts_.state.loss_watch.observe(flag_, step) : parts_.state.loss_watch.note(is_dropped_, step);
    return is_dropped_;
  }

 private:
  [[nodiscard]] NonFinite action() const { return parts_.run.options().on_non_finite; }
  [[nodiscard]] bool is_on() const { return action() != NonFinite::warn && !Parts::capabilities.differentiates; }

  /// Whether this process has the gradients of all parameters, and so need not ask the other ranks.
  static constexpr bool judges_alone = !Parts::capabilities.shards_state;

  [[nodiscard]] at::Tensor on_any_rank(const at::Tensor& flag) const {
    return judges_alone ? flag : parts_.accelerator.reduce(flag, Reduction::max);
  }

  [[nodiscard]] bool is_sound() const {
    const bool own = has_finite_gradients(optimizer_);
    if (judges_alone) return own;
    return on_any_rank(at::scalar_tensor(own ? 0 : 1, at::kFloat)).template item<float>() == 0;
  }

  /// Lets the GPU drop the update, so that the host need not wait for the check. Only fulmen's fused kernels can skip
  /// a step, so other optimizers step with gradients of zero.
  void leave_to_device() {
    const std::vector<at::Tensor> parameters = optim::parameters(optimizer_);
    at::Tensor flag = gradients_flag(parameters, parts_.run.device(), /*is_needed=*/!judges_alone);
    if (!flag.defined()) return;
    flag = on_any_rank(flag);
    flag_ = flag_.defined() ? flag_.maximum(flag) : flag;
    if constexpr (KnownOptimizer<Optimizer> && !module_has_v<hooks::optimizer_step, Parts> &&
                  !module_has_v<hooks::optimizer_zero_grad, Parts>) {
      if (optimizer_.skip_step_if(flag)) return;
    }
    zero_gradients_if(flag, parameters);
  }

  /// A line search that has met NaN goes back to where it began, and forgets the history that led it there.
  void check_search() {
    const std::vector<at::Tensor> parameters = optim::parameters(optimizer_);
    if (std::ranges::all_of(parameters, is_finite) && is_sound()) return;
    is_dropped_ = true;
    for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].detach().copy_(start_.at(i));
    drop_gradients(parameters);
    if constexpr (TorchOptimizer<Optimizer>) {
      optimizer_.state().clear();
    } else if constexpr (requires { optimizer_.state_dict(); }) {
      State state = optimizer_.state_dict();
      if (!state.contains("state") || !state.contains("param_groups")) return;
      state["state"] = State::Dict{};
      optimizer_.load_state_dict(state);
    }
  }

  Parts& parts_;
  Optimizer& optimizer_;
  std::int64_t optimizer_idx_;
  bool is_dropped_ = false;
  at::Tensor flag_;                // on the device, if it decides
  std::vector<at::Tensor> start_;  // the weights before a line search
};

[[noreturn]] void refuse_to_train_on(const RunContext& run, std::int64_t dropped);

/// Throws if too many updates in a row were dropped, unless a loss scale of 1 or more may be the cause.
template <class Parts>
void require_progress(Parts& parts) {
  const std::int64_t dropped = parts.state.loss_watch.take_longest_streak();
  if (dropped >= most_dropped_in_a_row && parts.run.options().on_non_finite == NonFinite::guard &&
      loss_scale(parts).value_or(0) < 1)
    refuse_to_train_on(parts.run, dropped);
}

/// For a strategy that updates within its step, where nothing can be held back.
void require_finite_weights(const RunContext& run, const std::vector<at::Tensor>& weights);

}  // namespace fulmen::detail
