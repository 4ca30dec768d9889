#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include <fulmen/base/metrics.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// One loop's progress at one moment, and how it reads.
struct ProgressLine {
  std::string title;
  std::int64_t done = 0;
  std::optional<std::int64_t> total{};
  std::int64_t timed = 0;  ///< The batches that `seconds` covers: a resumed epoch did the others earlier.
  double seconds = 0;

  static std::string clock(double seconds);

  /// At most `width` bytes, so that a terminal never wraps it. Metrics that do not fit are left out whole.
  [[nodiscard]] std::string text(const Metrics& metrics, bool with_bar, std::size_t width) const;
};

}  // namespace fulmen::detail

namespace fulmen {

// [progress-bar-options]
/// What a `ProgressBar` shows, and where.
struct ProgressBarOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Shown beside those logged with `prog_bar`. With neither, all that fit are shown.
  std::vector<std::string> metrics{};
  /// The time between redraws: by default 0.1 s on a terminal, and 10 s elsewhere.
  std::optional<std::chrono::duration<double>> refresh{};
  /// Where it writes. It must stay open.
  std::FILE* stream = stdout;
};
// [/progress-bar-options]

/// Shows rate, time left and metrics on rank 0. A terminal gets one line that is redrawn, and a file plain lines.
class ProgressBar {
 public:
  static constexpr CallbackOrder order = CallbackOrder::monitor;  ///< An epoch's line has all of its metrics.
  static constexpr bool leaves_no_trace = true;                   ///< A stop needs no copy of the model on its account.

  ProgressBar() = default;
  explicit ProgressBar(ProgressBarOptions options);

  /// The hooks through which it follows the loops.
  void setup();
  void on_train_start(const RunContext& run) { begin_epoch(run); }  // a resumed epoch has begun already
  void on_train_epoch_start(const RunContext& run) { begin_epoch(run); }
  void on_train_batch_end(const RunContext& run) { advance(run, training_); }
  void on_train_epoch_end(const RunContext& run) { draw(run, training_, /*final=*/true); }
  void on_validation_start(const RunContext& run);
  void on_validation_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_validation_end(const RunContext& run) { end(run); }
  void on_test_start(const RunContext& run) { begin(run, "Test"); }
  void on_test_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_test_end(const RunContext& run) { end(run); }
  void on_predict_start(const RunContext& run) { begin(run, "Prediction"); }
  void on_predict_batch_end(const RunContext& run) { advance(run, evaluation_); }
  void on_predict_end(const RunContext& run) { end(run); }
  void teardown();

 private:
  using Clock = std::chrono::steady_clock;

  struct Loop {
    detail::ProgressLine line{};
    Clock::time_point started = Clock::now();
  };

  void begin_epoch(const RunContext& run);

  void begin(const RunContext& run, const char* title) { evaluation_ = {{title, 0, run.num_batches()}}; }

  void end(const RunContext& run);

  void advance(const RunContext& run, Loop& loop);

  void draw(const RunContext& run, Loop& loop, bool final);

  [[nodiscard]] Metrics shown(const RunContext& run) const;

  void write(const std::string& text) const;

  ProgressBarOptions options_;
  bool terminal_ = false;
  bool line_open_ = false;  // whether the terminal's last line is yet to be drawn over
  std::chrono::duration<double> refresh_{};
  Clock::time_point drawn_at_;
  Loop training_;
  Loop evaluation_;
};

}  // namespace fulmen
