#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/os/terminal.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/callbacks/progress_line.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [progress-bar-options]
/// What a `ProgressBar` shows, and where.
struct ProgressBarOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Shown beside those logged with `prog_bar = true`. If none is chosen either way, all that fit are shown.
  std::vector<std::string> metrics{};
  /// The time between redraws: by default 0.1 s on a terminal, and 10 s elsewhere.
  std::optional<std::chrono::duration<double>> refresh{};
  /// Where it writes. It must stay open.
  std::FILE* stream = stdout;
};
// [/progress-bar-options]

/// Shows rate, time left and metrics on rank 0: redrawn in place on a terminal, and as plain lines elsewhere.
class ProgressBar {
 public:
  static constexpr CallbackOrder order = CallbackOrder::monitor;  ///< An epoch's line has all of its metrics.
  static constexpr bool leaves_no_trace = true;                   ///< A stop needs no copy of the model on its account.

  ProgressBar() : ProgressBar(ProgressBarOptions{}) {}
  explicit ProgressBar(ProgressBarOptions options) : options_{std::move(options)} {
    if (options_.stream == nullptr) detail::misconfigured("[ProgressBar] stream is null. Pass stdout or an open file.");
    if (options_.refresh && !(options_.refresh->count() >= 0)) {
      detail::misconfigured("[ProgressBar] refresh must be at least 0, got {} s.", options_.refresh->count());
    }
  }

  /// The hooks through which it follows the loops.
  void setup() {
    terminal_ = detail::is_terminal(options_.stream);
    refresh_ = options_.refresh.value_or(std::chrono::duration<double>{terminal_ ? 0.1 : 10.0});
    drawn_at_ = Clock::now();
  }
  void on_train_start(const RunContext& run) { begin_epoch(run); }  // a resumed epoch has begun already
  void on_train_epoch_start(const RunContext& run) { begin_epoch(run); }
  void on_train_batch_end(const RunContext& run) { advance(run, training_); }
  void on_train_epoch_end(const RunContext& run) { draw(run, training_, /*final=*/true); }
  void on_validation_start(const RunContext& run) { begin(run, run.sanity_checking() ? "Sanity check" : "Validation"); }
  void on_validation_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_validation_end(const RunContext& run) { end(run); }
  void on_test_start(const RunContext& run) { begin(run, "Test"); }
  void on_test_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_test_end(const RunContext& run) { end(run); }
  void on_predict_start(const RunContext& run) { begin(run, "Prediction"); }
  void on_predict_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_predict_end(const RunContext& run) { end(run); }
  void teardown() {
    if (std::exchange(line_open_, false)) write("\n");
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Loop {
    detail::ProgressLine line{};
    Clock::time_point started = Clock::now();
  };

  void begin_epoch(const RunContext& run) {
    const auto epochs = run.options().max_epochs.value_or(unlimited);
    const std::string of = epochs == unlimited ? "" : fmt::format("/{}", epochs);
    training_ = {{fmt::format("Epoch {}{}", run.current_epoch() + 1, of), run.batch_idx(), run.num_batches()}};
  }

  void begin(const RunContext& run, const char* title) { evaluation_ = {{title, 0, run.num_batches()}}; }

  void end(const RunContext& run) {
    training_.started += Clock::now() - evaluation_.started;  // or validation would count against the training rate
    if (run.entry_point() != Stage::fit) draw(run, evaluation_, /*final=*/true);
  }

  void advance(const RunContext& run, Loop& loop) {
    ++loop.line.done;
    ++loop.line.timed;
    if (Clock::now() - drawn_at_ >= refresh_) draw(run, loop, /*final=*/false);
  }

  FULMEN_DETAIL_PREBUILT void draw(const RunContext& run, Loop& loop, bool final) {
    drawn_at_ = Clock::now();
    if (!run.is_global_zero()) return;
    loop.line.seconds = std::chrono::duration<double>{drawn_at_ - loop.started}.count();
    // A finished line may wrap, as it is never drawn over.
    const std::string text = loop.line.text(shown(run), terminal_, terminal_ && !final ? width() : 400);
    line_open_ = terminal_ && !final;
    write(fmt::format("{}{}{}", terminal_ ? "\r\x1b[K" : "", text, line_open_ ? "" : "\n"));
  }

  [[nodiscard]] Metrics shown(const RunContext& run) const {
    const auto& logged = run.progress_bar_names();
    if (logged.empty() && options_.metrics.empty()) return run.metrics();
    Metrics chosen;
    for (const auto& [name, value] : run.metrics()) {
      if (logged.contains(name) || std::ranges::count(options_.metrics, name) > 0) chosen[name] = value;
    }
    return chosen;
  }

  [[nodiscard]] std::size_t width() const {
    const std::size_t columns = detail::terminal_columns(options_.stream);
    return columns > 1 ? columns - 1 : 79;
  }

  void write(const std::string& text) const {
    std::fputs(text.c_str(), options_.stream);
    std::fflush(options_.stream);
  }

  ProgressBarOptions options_;
  bool terminal_ = false;
  bool line_open_ = false;
  std::chrono::duration<double> refresh_{};
  Clock::time_point drawn_at_;
  Loop training_;
  Loop evaluation_;
};

}  // namespace fulmen
