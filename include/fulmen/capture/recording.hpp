#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/capture/leaves.hpp>
#include <fulmen/capture/program.hpp>
#include <fulmen/capture/snapshot.hpp>
#include <fulmen/capture/step.hpp>
#include <fulmen/core/context.hpp>

namespace fulmen::detail::capture {

/// A copy of the batch that was recorded, for the check that ends a fit.
struct Sample {
  std::shared_ptr<void> batch;
  std::vector<at::Tensor> tensors;                       ///< Those of `batch`.
  void (*run_step)(RunContext&, void* batch) = nullptr;  ///< Knows the types of the run and of the batch.
};

/// A step that can be replayed, and how far it is trusted.
struct Recording {
  Recording(Step recorded, Sample its_sample)
      : step{std::move(recorded)},
        sample{std::move(its_sample)},
        program{step.trace},
        snapshot{step.trace, program.memory()} {
    for (const at::Tensor& leaf : step.leaves) layouts.push_back(View::of(leaf, 0));
  }

  /// Whether the tensors that it works on are still as they were.
  [[nodiscard]] bool valid() {
    const auto unchanged = [](const at::Tensor& leaf, const View& layout) {
      return leaf.requires_grad() && !has_hooks(leaf) && layout.describes(leaf);
    };
    return program.memory().intact() && std::ranges::equal(step.leaves, layouts, unchanged);
  }

  /// Replays forward. False if a guard failed, and then nothing has changed.
  [[nodiscard]] bool try_forward(std::span<const at::Tensor> inputs) {
    program.memory().bind(inputs);
    if (guarded) snapshot.take();
    const bool completed = program.forward();
    if (!completed) snapshot.restore();
    return completed;
  }

  [[nodiscard]] std::int64_t unchecked_replays() const { return replays - replays_at_check; }

  Step step;
  Sample sample;
  Program program;
  Snapshot snapshot;
  bool guarded = std::ranges::any_of(step.trace.forward, [](const Instruction& one) { return one.answer.has_value(); });
  std::vector<View> layouts;
  std::int64_t checks = 0;
  std::int64_t replays = 0;
  std::int64_t replays_at_check = 0;
  std::optional<std::int64_t> replays_at_doubt;  ///< When it was last checked ahead of time.
  bool in_doubt = false;                         ///< Something has happened that often changes what a step does.
};

}  // namespace fulmen::detail::capture
