#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/graph/engine.hpp>
#include <fulmen/policies/compiled/options.hpp>

namespace fulmen::detail::compiled {

/// What users are told of an engine's work. It outlives the engine.
struct Report {
  Report(std::string_view owner, std::string_view activity);
  // These are out of line so that users' files need not compile them.
  Report(const Report&);
  Report& operator=(const Report&);
  Report(Report&&) noexcept;
  Report& operator=(Report&&) noexcept;
  ~Report();

  std::string_view owner;     ///< Such as "Compiled". It and `activity` are literals, for the warning.
  std::string_view activity;  ///< Such as "training".
  CompiledStats stats;
  std::vector<std::string> recordings;
  std::string failure;  ///< Of the latest step that had one.

  /// Starts afresh, for another run.
  void clear();

  void count(graph::Execution execution) {
    if (execution == graph::Execution::idle) return;
    ++*std::array{&stats.eager, &stats.recorded, &stats.replayed}[static_cast<std::size_t>(execution)];
  }

  /// Keeps the engine's explanations and failure. Call it after each section of a step.
  void note(const graph::Engine& engine, graph::Execution execution);

  /// Warns once if steps keep running eagerly. Call it after each section that computes a loss.
  void watch(const graph::Engine& engine, graph::Execution execution) {
    if (execution == graph::Execution::eager || stats.fallback) update_fallback(engine, execution);
  }

  /// Counts, notes and watches a step of one section.
  void add(const graph::Engine& engine, graph::Execution execution);

  [[nodiscard]] std::string text() const;

 private:
  void update_fallback(const graph::Engine& engine, graph::Execution execution);

  std::size_t failing_slot_ = 0;
  bool has_warned_ = false;
};

}  // namespace fulmen::detail::compiled
