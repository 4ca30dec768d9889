#include <fulmen/policies/compiled/report.hpp>

namespace fulmen::detail::compiled {

std::string Report::text() const {
  std::string text;
  for (std::size_t i = 0; i < recordings.size(); ++i) text += fmt::format("Recording {}: {}", i + 1, recordings[i]);
  if (text.empty()) text = "Nothing is recorded.\n";
  const std::string reason = stats.fallback.value_or(failure);
  if (!reason.empty()) text += fmt::format("{} steps ran eagerly. The latest reason: {}.\n", stats.eager, reason);
  return text;
}

Report::Report() = default;

Report::Report(const Report&) = default;

Report& Report::operator=(const Report&) = default;

Report::Report(Report&&) noexcept = default;

Report& Report::operator=(Report&&) noexcept = default;

Report::~Report() = default;

void Report::note(const graph::Engine& engine, graph::Way way) {
  if (way == graph::Way::recorded) recordings = engine.explanations();
  if (way == graph::Way::eager && !engine.failure().empty() && failure != engine.failure()) failure = engine.failure();
}

void Report::add(const graph::Engine& engine, graph::Way way) {
  count(way);
  note(engine, way);
  if (way != graph::Way::eager) stats.fallback.reset();
  if (way == graph::Way::eager && engine.is_discouraged() && !stats.fallback) stats.fallback = failure;
}

}  // namespace fulmen::detail::compiled
