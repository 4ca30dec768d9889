#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/run/span.hpp>

namespace fulmen {

// [profiler-options]
/// What a `Profiler` does when a run ends.
struct ProfilerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count max_trace_events = 1'000'000;                 ///< Later spans count in the table, but are not in the trace.
  std::FILE* stream = stdout;                         ///< Gets the table, unless it is null.
  std::optional<std::filesystem::path> trace_path{};  ///< Gets a trace for chrome://tracing or Perfetto.
};
// [/profiler-options]

/// Measures time and calls per hook, and the loop's data wait, backward and update. Without it no clock is read.
class Profiler {
 public:
  /// One hook of one class, or one part of the loop.
  struct Row {
    Section section = Section::loop;  ///< Whose it is.
    std::string_view owner;           ///< The class; empty for the loop.
    std::string_view name;            ///< The hook, or "data", "backward" or "update".
    std::int64_t calls = 0;           ///< How often it ran.
    double seconds = 0;               ///< Its time on the clock.
    double self_seconds = 0;          ///< That, less the time of other rows that ran inside it.
  };

  Profiler() = default;
  explicit Profiler(ProfilerOptions options);

  /// The rows of the present or last run: by section, and within one the costliest first.
  [[nodiscard]] std::vector<Row> rows() const;

  /// The rows as text.
  [[nodiscard]] std::string table() const;

  /// Takes one measurement. The first after a teardown begins a new profile.
  void on_span(const RunContext& /*run*/, const auto& /*module*/, const Span& span) {
    static std::mutex mutex;  // a strategy may run steps on several threads
    const std::scoped_lock lock{mutex};
    if (span.name == "teardown") return;
    if (std::exchange(finished_, false)) *this = Profiler{options_};
    if (rows_.empty() && options_.trace_path) trace_ = detail::FixedPath{*options_.trace_path};
    Row& row = rows_.try_emplace({span.name, span.owner, span.section}, Row{span.section, span.owner, span.name})
                   .first->second;
    ++row.calls;
    row.seconds += Seconds{span.end - span.start}.count();
    row.self_seconds += Seconds{span.end - span.start - span.nested}.count();
    if (options_.trace_path && std::ssize(events_) < options_.max_trace_events) {
      events_.emplace_back(span, std::this_thread::get_id());
    }
  }

  /// Prints the table and writes the trace, on rank 0.
  void teardown(const RunContext& run);

 private:
  using Seconds = std::chrono::duration<double>;
  using Microseconds = std::chrono::duration<double, std::micro>;

  static std::string_view title(Section section);

  static std::string label(std::string_view owner, std::string_view name);

  void write_trace(const std::filesystem::path& path) const;

  ProfilerOptions options_;
  detail::FixedPath trace_;
  std::map<std::tuple<std::string_view, std::string_view, Section>, Row> rows_;
  std::vector<std::pair<Span, std::thread::id>> events_;
  bool finished_ = false;
};

}  // namespace fulmen
