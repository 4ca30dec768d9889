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
  Report();
  Report(const Report&);
  Report& operator=(const Report&);
  Report(Report&&) noexcept;
  Report& operator=(Report&&) noexcept;
  ~Report();

  CompiledStats stats;
  std::vector<std::string> recordings;
  std::string failure;  ///< Of the latest step that had one.

  void count(graph::Execution execution) {
    if (execution == graph::Execution::idle) return;
    ++*std::array{&stats.eager, &stats.recorded, &stats.replayed}[static_cast<std::size_t>(execution)];
  }

  /// Call it after each section of a step.
  void note(const graph::Engine& engine, graph::Execution execution);

  /// Call it after each section that matters. It warns once, in the name of `owner`, if steps keep running eagerly.
  void watch(const graph::Engine& engine, graph::Execution execution, std::string_view owner,
             std::string_view activity) {
    if (execution == graph::Execution::eager || stats.fallback) update_fallback(engine, execution, owner, activity);
  }

  /// All three, for a step of one section.
  void add(const graph::Engine& engine, graph::Execution execution, std::string_view owner, std::string_view activity);

  [[nodiscard]] std::string text() const;

 private:
  void update_fallback(const graph::Engine& engine, graph::Execution execution, std::string_view owner,
                       std::string_view activity);

  std::size_t failing_slot_ = 0;
  bool has_warned_ = false;
};

}  // namespace fulmen::detail::compiled
