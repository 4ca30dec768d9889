#pragma once

#include <array>
#include <cstddef>
#include <string>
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

  CapturedStats stats;
  std::vector<std::string> recordings;
  std::string failure;  ///< Of the latest step that had one.

  void count(graph::Way way) {
    if (way == graph::Way::idle) return;
    ++*std::array{&stats.eager, &stats.recorded, &stats.checked, &stats.replayed}[static_cast<std::size_t>(way)];
  }

  /// Call it after each piece of a step.
  void note(const graph::Engine& engine, graph::Way way);

  /// Both, for a step of one piece whose failure needs no warning.
  void add(const graph::Engine& engine, graph::Way way);

  [[nodiscard]] std::string text() const;
};

}  // namespace fulmen::detail::compiled
