#pragma once

#include <string>
#include <string_view>

#include <fulmen/base/checks.hpp>
#include <fulmen/policies/compiled/replay.hpp>
#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen::detail::compiled {

/// All that `Captured` and `Compiled` share.
class Replaying {
 public:
  /// `Ddp` may send some gradients off while backward still makes others.
  static constexpr Capabilities capabilities{.replays_backward = true};
  /// A precision's own `backward` would not run.
  template <class A, class S, class P>
  static constexpr bool works_with = !is_overridden_v<calls::backward, P>;
  /// In a `Stack`, it records the other strategies' steps with the module's. A strategy before it could run the step
  /// twice for one batch.
  template <class Earlier>
  static constexpr bool can_follow = !is_overridden_v<calls::training_step, Earlier>;

  /// The only process.
  [[nodiscard]] int global_rank() const { return 0; }
  /// One process.
  [[nodiscard]] int world_size() const { return 1; }

  /// How the training steps of the latest fit ran.
  [[nodiscard]] const CompiledStats& stats() const { return training_.stats; }
  /// How the validation, test and prediction steps of the latest run ran.
  [[nodiscard]] const CompiledStats& evaluation_stats() const { return evaluation_.stats; }

  /// The kernels of each recording of the latest fit, what was left to LibTorch, and why steps ran eagerly.
  [[nodiscard]] std::string explain() const { return training_.text(); }
  /// The same for the validation, test and prediction steps of the latest run.
  [[nodiscard]] std::string explain_evaluation() const { return evaluation_.text(); }

  /// Each run records anew.
  Replay connect(RunContext& run) {
    if (run.entry_point() == Stage::fit) training_.clear();
    evaluation_.clear();
    return {options_, training_, evaluation_};
  }

 protected:
  Replaying(std::string_view name, const graph::EngineOptions& options)
      : options_{options}, training_{name, "training"}, evaluation_{name, "evaluation"} {
    OptionChecks{name}.at_least("max_recordings", options.max_recordings, 1);
  }

 private:
  graph::EngineOptions options_;
  Report training_;
  Report evaluation_;
};

}  // namespace fulmen::detail::compiled
