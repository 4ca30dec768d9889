#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/compiled/report.hpp>

namespace fulmen::detail::compiled {

Report::Report(std::string_view owner, std::string_view activity) : owner{owner}, activity{activity} {}
Report::Report(const Report&) = default;
Report& Report::operator=(const Report&) = default;
Report::Report(Report&&) noexcept = default;
Report& Report::operator=(Report&&) noexcept = default;
Report::~Report() = default;

void Report::clear() { *this = Report{owner, activity}; }

std::string Report::text() const {
  std::string text;
  for (std::size_t i = 0; i < recordings.size(); ++i) text += fmt::format("Recording {}: {}", i + 1, recordings[i]);
  if (text.empty()) text = "Nothing is recorded.\n";
  const std::string reason = stats.fallback.value_or(failure);
  if (!reason.empty()) text += fmt::format("{} steps ran eagerly. The latest reason: {}.\n", stats.eager, reason);
  return text;
}

void Report::note(const graph::Engine& engine, graph::Execution execution) {
  if (execution == graph::Execution::recorded) recordings = engine.explanations();
  if (execution == graph::Execution::eager && !engine.failure().empty() && failure != engine.failure())
    failure = engine.failure();
}

void Report::add(const graph::Engine& engine, graph::Execution execution) {
  count(execution);
  note(engine, execution);
  watch(engine, execution);
}

void Report::update_fallback(const graph::Engine& engine, graph::Execution execution) {
  constexpr std::int64_t many_steps = 200;
  const bool is_mostly_eager = stats.eager >= many_steps && stats.eager > stats.replayed;
  if (execution != graph::Execution::eager) {
    if (engine.slot() == failing_slot_ && !is_mostly_eager) stats.fallback.reset();
    return;
  }
  if (stats.fallback || failure.empty() || (!engine.is_discouraged() && !is_mostly_eager)) return;
  stats.fallback = failure;
  failing_slot_ = engine.slot();
  if (!std::exchange(has_warned_, true)) warn(fmt::format("[{}] {} goes on eagerly: {}.", owner, activity, failure));
}

}  // namespace fulmen::detail::compiled
