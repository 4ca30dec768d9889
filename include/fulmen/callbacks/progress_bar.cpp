#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/terminal.hpp>
#include <fulmen/callbacks/progress_bar.hpp>

namespace fulmen::detail {

std::string ProgressLine::clock(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string ProgressLine::text(const Metrics& metrics, bool with_bar, std::size_t width) const {
  constexpr std::int64_t cells = 16;
  std::string line = title;
  if (total && with_bar) {
    const auto filled = static_cast<std::size_t>(*total > 0 ? std::min(done, *total) * cells / *total : 0);
    line += fmt::format(" [{:<{}}]", std::string(filled, '='), cells);
  }
  line += total ? fmt::format(" {}/{}", done, *total) : fmt::format(" {}", done);
  if (timed > 0 && seconds > 0) {
    const double rate = static_cast<double>(timed) / seconds;
    line +=
        rate >= 1 ? fmt::format("  {:.{}f} it/s", rate, rate < 100 ? 1 : 0) : fmt::format("  {:.1f} s/it", 1 / rate);
    line += total && done < *total ? fmt::format("  {} left", clock(static_cast<double>(*total - done) / rate))
                                   : fmt::format("  in {}", clock(seconds));
  }
  line.resize(std::min(line.size(), width));
  for (const auto& [name, value] : metrics) {
    const std::string entry = fmt::format("  {} {:.4g}", printable(name), value);
    if (line.size() + entry.size() <= width) line += entry;
  }
  return line;
}

}  // namespace fulmen::detail

namespace fulmen {

ProgressBar::ProgressBar(ProgressBarOptions options) : options_{std::move(options)} {
  if (options_.stream == nullptr) detail::misconfigured("[ProgressBar] stream is null. Pass stdout or an open file.");
  if (options_.refresh && !(options_.refresh->count() >= 0)) {
    detail::misconfigured("[ProgressBar] refresh must be at least 0, got {} s.", options_.refresh->count());
  }
}

void ProgressBar::setup() {
  terminal_ = detail::is_terminal(options_.stream);
  refresh_ = options_.refresh.value_or(std::chrono::duration<double>{terminal_ ? 0.1 : 10.0});
  drawn_at_ = Clock::now();
}

void ProgressBar::on_validation_start(const RunContext& run) {
  begin(run, run.sanity_checking() ? "Sanity check" : "Validation");
}

void ProgressBar::teardown() {
  if (std::exchange(line_open_, false)) write("\n");
}

void ProgressBar::begin_epoch(const RunContext& run) {
  const auto epochs = run.options().max_epochs.value_or(unlimited);
  const std::string of = epochs == unlimited ? "" : fmt::format("/{}", epochs);
  training_ = {{fmt::format("Epoch {}{}", run.current_epoch() + 1, of), run.batch_idx(), run.num_batches()}};
}

void ProgressBar::end(const RunContext& run) {
  training_.started += Clock::now() - evaluation_.started;  // or validation would count against the training rate
  if (run.entry_point() != Stage::fit) draw(run, evaluation_, /*final=*/true);
}

void ProgressBar::advance(const RunContext& run, Loop& loop) {
  ++loop.line.done;
  ++loop.line.timed;
  if (Clock::now() - drawn_at_ >= refresh_) draw(run, loop, /*final=*/false);
}

void ProgressBar::draw(const RunContext& run, Loop& loop, bool final) {
  drawn_at_ = Clock::now();
  if (!run.is_global_zero()) return;
  loop.line.seconds = std::chrono::duration<double>{drawn_at_ - loop.started}.count();
  line_open_ = terminal_ && !final;
  std::size_t width = 400;  // a finished line may wrap, as it is never drawn over
  if (line_open_) {
    const std::size_t columns = detail::terminal_columns(options_.stream);
    width = columns > 1 ? columns - 1 : 79;
  }
  const std::string text = loop.line.text(shown(run), terminal_, width);
  write(fmt::format("{}{}{}", terminal_ ? "\r\x1b[K" : "", text, line_open_ ? "" : "\n"));
}

Metrics ProgressBar::shown(const RunContext& run) const {
  const auto& logged = run.progress_bar_names();
  if (logged.empty() && options_.metrics.empty()) return run.metrics();
  Metrics chosen;
  for (const auto& [name, value] : run.metrics()) {
    if (logged.contains(name) || std::ranges::count(options_.metrics, name) > 0) chosen[name] = value;
  }
  return chosen;
}

void ProgressBar::write(const std::string& text) const {
  std::fputs(text.c_str(), options_.stream);
  std::fflush(options_.stream);
}

}  // namespace fulmen
