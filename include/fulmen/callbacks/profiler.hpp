#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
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

/// Times each hook, and the loop's data wait, backward and update. Without it no clock is read.
class Profiler {
 public:
  /// One hook of one class, or one part of the loop.
  struct Row {
    Section section = Section::loop;  ///< The table's section.
    std::string_view owner;           ///< The class; empty for the loop.
    std::string_view name;            ///< The hook, or "data", "backward" or "update".
    std::int64_t calls = 0;           ///< How often it ran.
    double seconds = 0;               ///< Its time on the clock.
    double self_seconds = 0;          ///< `seconds`, less the time of other rows that ran inside it.
  };

  Profiler() = default;
  explicit Profiler(ProfilerOptions options);

  /// The rows of the present or last run: by section, and within one the costliest first.
  [[nodiscard]] std::vector<Row> rows() const;

  /// The rows as text.
  [[nodiscard]] std::string table() const;

  /// Takes one measurement. The first after a teardown begins a new profile.
  void on_span(const RunContext& /*run*/, const auto& /*module*/, const Span& span) { record(span); }

  /// Prints the table and writes the trace, on rank 0.
  void teardown(const RunContext& run);

 private:
  void record(const Span& span);
  void write_trace(const std::filesystem::path& path) const;

  ProfilerOptions options_;
  detail::FixedPath trace_;
  std::map<std::tuple<std::string_view, std::string_view, Section>, Row> rows_;
  std::vector<std::pair<Span, std::thread::id>> events_;
  bool finished_ = false;
};

}  // namespace fulmen
