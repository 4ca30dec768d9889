#pragma once

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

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

  ProgressBar();
  explicit ProgressBar(ProgressBarOptions options);
  ProgressBar(const ProgressBar&);
  ProgressBar& operator=(const ProgressBar&);
  ProgressBar(ProgressBar&&) noexcept;
  ProgressBar& operator=(ProgressBar&&) noexcept;
  ~ProgressBar();

  /// The hooks through which it follows the loops.
  void setup();
  void on_train_start(const RunContext& run);
  void on_train_epoch_start(const RunContext& run);
  void on_train_batch_end(const RunContext& run);
  void on_train_epoch_end(const RunContext& run);
  void on_validation_start(const RunContext& run);
  void on_validation_batch_end(const RunContext& run);
  void on_validation_end(const RunContext& run);
  void on_test_start(const RunContext& run);
  void on_test_batch_end(const RunContext& run);
  void on_test_end(const RunContext& run);
  void on_predict_start(const RunContext& run);
  void on_predict_batch_end(const RunContext& run);
  void on_predict_end(const RunContext& run);
  void teardown();

 private:
  using Clock = std::chrono::steady_clock;

  struct Loop {
    detail::ProgressLine line{};
    Clock::time_point started = Clock::now();
  };

  void begin_epoch(const RunContext& run);

  void begin(const RunContext& run, const char* title);

  void end(const RunContext& run);

  void advance(const RunContext& run, Loop& loop);

  void draw(const RunContext& run, Loop& loop, bool final);

  [[nodiscard]] Metrics shown(const RunContext& run) const;

  [[nodiscard]] std::size_t width() const;

  void write(const std::string& text) const;

  ProgressBarOptions options_;
  bool terminal_ = false;
  bool line_open_ = false;
  std::chrono::duration<double> refresh_{};
  Clock::time_point drawn_at_;
  Loop training_;
  Loop evaluation_;
};

}  // namespace fulmen
