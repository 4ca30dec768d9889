#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>

#include <ATen/ops/zeros.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/policies/precision/loss_scaler.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/autocast.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen {

/// Matrix products in float16 over float32 weights. The loss is scaled up so that small gradients survive, and an
/// update whose gradients overflow is dropped.
class Fp16Mixed {
 public:
  static constexpr c10::ScalarType compute_type = c10::kHalf;  ///< The type of matrix products.
  static constexpr int precision = 16;                         ///< Its bits.
  /// An overflow in one of a closure's many calls could not be undone.
  static constexpr Capabilities capabilities{.closures = false};

  Fp16Mixed() : Fp16Mixed(Fp16MixedOptions{}) {}
  explicit Fp16Mixed(const Fp16MixedOptions& options) : scaler_{options} {}

  /// The present loss scale. It may wait for a GPU.
  [[nodiscard]] double scale() const { return scaler_.scale(); }

  /// A fit starts from `init_scale`.
  void connect(const RunContext& run) {
    if (run.entry_point() == Stage::fit) scaler_.reset();
  }

  /// The scope of every step.
  Autocast forward_context(const RunContext& run) const { return {run.device(), compute_type}; }

  /// Scales the loss, in float32 at least, where the product has room.
  [[nodiscard]] at::Tensor pre_backward(const RunContext& /*run*/, const at::Tensor& loss) const {
    return scaler_.scaled(loss.to(c10::promoteTypes(loss.scalar_type(), at::kFloat)));
  }

  /// Brings the gradients back to their true size, and looks for an overflow.
  void unscale_gradients(auto& run, auto& optimizer) {
    // Lightning loses a window whose last batch has no loss. Among several ranks it refuses such a batch.
    if (run.options().lightning_compatible && !run.step_had_loss() && run.world_size() == 1) {
      optimizer.zero_grad();
    }
    const auto gradients = detail::gradient_values(optim::parameters(optimizer));
    if (!gradients.empty()) overflow_ = scaler_.unscale(gradients);
    if constexpr (requires {
                    requires std::remove_reference_t<decltype(run.accelerator())>::capabilities.shards_state;
                  }) {
      if (!std::ranges::any_of(run.accelerator().all_gather(overflow_.defined()), std::identity{})) return;
      if (!overflow_.defined()) overflow_ = at::zeros({}, at::TensorOptions{at::kFloat}.device(run.device()));
      overflow_ = run.accelerator().reduce(overflow_, Reduction::max);
    }
  }

  /// Steps unless the gradients overflowed, then moves the scale.
  bool optimizer_step(auto& run, auto& optimizer, auto& closure, auto& next) {
    overflow_.reset();
    std::optional<bool> overflowed;  // unless only the device knows
    const bool stepped = next(optimizer, [&] {
      at::Tensor loss = closure();
      if (!overflow_.defined() || leave_to_device(run, optimizer)) return loss;
      overflowed = overflow_.item<float>() != 0;
      // Without gradients an optimizer changes nothing, even if it is the module's own hook that steps it.
      if (*overflowed) detail::drop_gradients(optim::parameters(optimizer));
      return loss;
    });
    if (!overflow_.defined()) return false;
    // Gradients that wait for another optimizer were made under the old scale, and will be divided by the new one.
    const auto others = [&] { return detail::tensors_except(run.module().parameters(), optim::parameters(optimizer)); };
    if (!overflowed) {
      detail::scale_gradients(others(), scaler_.update(overflow_));
    } else if (const double factor = scaler_.update(*overflowed); factor != 1) {
      detail::scale_gradients(others(), factor);
    }
    return stepped && (!overflowed.value_or(false) || scaler_.options().count_dropped_updates);
  }

  /// The scale, and how long it has held.
  [[nodiscard]] State state_dict() const { return scaler_.state_dict(); }
  /// Restores them.
  void load_state_dict(const State& state) { scaler_.load_state_dict(state); }

 private:
  /// Whether the caller of `step` hears if the update was made, or a schedule waits for that.
  template <class Run>
  static bool result_decides_something(Run& run)
    requires requires { run.optimizers(); }
  {
    bool decides = run.has_own_loop() || detail::is_manual_v<typename Run::ModuleType>;
    run.optimizers().for_each_entry([&]<class Entry>([[maybe_unused]] Entry& entry, std::int64_t /*index*/) {
      if constexpr (detail::Specializes<Entry, optim::Scheduled>)
        decides |= entry.options.interval == Interval::step && !run.options().lightning_compatible;
    });
    return decides;
  }

  static bool result_decides_something(const RunContext& /*standalone*/) { return true; }

  /// Has a GPU drop the update by itself, if nothing on the host depends on whether it does.
  template <class Optimizer>
  bool leave_to_device([[maybe_unused]] auto& run, [[maybe_unused]] Optimizer& optimizer) const {
    using Model = std::remove_reference_t<decltype(run.module())>;
    if constexpr (detail::KnownOptimizer<Optimizer> && !is_overridden_v<hooks::optimizer_step, Model> &&
                  !is_overridden_v<hooks::optimizer_zero_grad, Model>) {
      const NonFinite action = run.options().on_non_finite;
      return overflow_.is_cuda() && (action == NonFinite::guard || action == NonFinite::warn) &&
             (scaler_.options().count_dropped_updates || !result_decides_something(run)) &&
             optimizer.skip_step_if(overflow_);
    } else {
      return false;
    }
  }

  detail::LossScaler scaler_;
  at::Tensor overflow_;  // undefined if the update has no gradients
};

}  // namespace fulmen
