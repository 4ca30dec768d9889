#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <iterator>
#include <mutex>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/callbacks/profiler.hpp>

namespace fulmen {

namespace {

std::string_view section_title(Section section) {
  return std::array{"Loop", "Module", "Callbacks", "Accelerator"}.at(static_cast<std::size_t>(section));
}

std::string span_label(std::string_view owner, std::string_view name) {
  return owner.empty() ? std::string{name} : fmt::format("{}.{}", owner, name);
}

}  // namespace

Profiler::Profiler(ProfilerOptions options) : options_{std::move(options)} {
  detail::OptionChecks{"Profiler"}.at_least("max_trace_events", options_.max_trace_events, 1);
}

std::vector<Profiler::Row> Profiler::rows() const {
  std::vector<Row> sorted;
  sorted.reserve(rows_.size());
  for (const auto& entry : rows_) sorted.push_back(entry.second);
  std::ranges::sort(sorted, {}, [](const Row& row) { return std::pair{row.section, -row.self_seconds}; });
  return sorted;
}

std::string Profiler::table() const {
  std::size_t width = 16;
  for (const auto& entry : rows_) width = std::max(width, span_label(entry.second.owner, entry.second.name).size() + 2);
  std::string text;
  std::optional<Section> section;
  for (const Row& row : rows()) {
    if (std::exchange(section, row.section) != row.section) {
      text += fmt::format("{:<{}} {:>9} {:>11} {:>11} {:>11}\n", section_title(row.section), width, "calls", "total ms",
                          "self ms", "mean us");
    }
    text += fmt::format("  {:<{}} {:>9} {:>11.3f} {:>11.3f} {:>11.2f}\n", span_label(row.owner, row.name), width - 2,
                        row.calls, row.seconds * 1e3, row.self_seconds * 1e3,
                        row.seconds * 1e6 / static_cast<double>(row.calls));
  }
  return text;
}

void Profiler::teardown(const RunContext& run) {
  finished_ = true;
  if (!run.is_global_zero()) return;
  if (options_.stream != nullptr) std::fputs(table().c_str(), options_.stream);
  if (options_.trace_path) write_trace(rows_.empty() ? *options_.trace_path : trace_.shown());
}

void Profiler::record(const Span& span) {
  using Seconds = std::chrono::duration<double>;
  static std::mutex mutex;  // a strategy may run steps on several threads
  const std::scoped_lock lock{mutex};
  if (span.name == "teardown") return;
  if (std::exchange(finished_, false)) *this = Profiler{options_};
  if (rows_.empty() && options_.trace_path) trace_ = detail::FixedPath{*options_.trace_path};
  Row& row =
      rows_.try_emplace({span.name, span.owner, span.section}, Row{span.section, span.owner, span.name}).first->second;
  ++row.calls;
  row.seconds += Seconds{span.end - span.start}.count();
  row.self_seconds += Seconds{span.end - span.start - span.nested}.count();
  if (options_.trace_path && std::ssize(events_) < options_.max_trace_events) {
    events_.emplace_back(span, std::this_thread::get_id());
  }
}

void Profiler::write_trace(const std::filesystem::path& path) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::map<std::thread::id, std::size_t> threads;
  std::string json = R"({"traceEvents":[)";
  for (const auto& [span, thread] : events_) {
    // A class's name has no control characters, so fmt's quoting is JSON's.
    fmt::format_to(std::back_inserter(json),
                   R"({}{{"name":{:?},"cat":"{}","ph":"X","pid":0,"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
                   json.back() == '[' ? "\n" : ",\n", span_label(span.owner, span.name), section_title(span.section),
                   threads.try_emplace(thread, threads.size()).first->second,
                   Microseconds{span.start.time_since_epoch()}.count(), Microseconds{span.end - span.start}.count());
  }
  json += "\n]}\n";
  detail::write_text_file(path, json);
}

}  // namespace fulmen
