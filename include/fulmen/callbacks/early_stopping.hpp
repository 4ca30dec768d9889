#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <fulmen/base/mode.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [early-stopping-options]
/// What `EarlyStopping` watches, and when it gives up.
struct EarlyStoppingOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool check_finite = true;  ///< Stops at once on NaN or infinity.
  /// Checks only after epochs, or only after validations. By default, each new value.
  std::optional<bool> check_on_train_epoch_end{};
  std::optional<double> divergence_threshold{};  ///< Stops at once on a value worse than this.
  double min_delta = 0;                          ///< A value improves on the best only by more than this.
  std::optional<Mode> mode{};                    ///< Which way is better. By default the metric tells.
  std::string monitor{};                         ///< The logged metric.
  Count patience = 3;                            ///< Stops after this many checks without improvement.
  std::optional<double> stopping_threshold{};    ///< Stops at once on a value better than this.
  bool strict = true;                            ///< Whether a missing metric is an error, or a warning.
};
// [/early-stopping-options]

/// Asks to stop when a metric no longer improves.
class EarlyStopping {
 public:
  static constexpr CallbackOrder order = CallbackOrder::monitor;  ///< It sees what the module logs at an epoch's end.
  static constexpr bool leaves_no_trace = true;                   ///< A stop needs no copy of the model on its account.

  explicit EarlyStopping(EarlyStoppingOptions options);

  /// The best value so far.
  [[nodiscard]] std::optional<double> best_score() const { return best_; }
  /// The checks since the best value.
  [[nodiscard]] std::int64_t wait_count() const { return waited_; }

  /// A fit starts afresh.
  void setup(auto& run) {
    if (run.entry_point() == Stage::fit) *this = EarlyStopping{options_};
    if constexpr (requires { run.trainer(); }) expects_epochs_ = run.trainer().options().max_epochs.has_value();
  }
  /// A resumed run stops where the first one would have.
  void on_train_start(RunContext& run);
  void on_validation_end(RunContext& run);
  /// A loop of your own may never end an epoch, so the values that it logs are checked too.
  void on_log_between_steps(RunContext& run, const auto& /*module*/, const Metrics& metrics) {
    look_within_epoch(run, metrics, /*counts=*/!expects_epochs_);
  }
  /// Data of unknown length may never end an epoch either.
  void on_train_batch_end(RunContext& run);
  void on_train_epoch_end(RunContext& run);

  /// Tells several of these apart in a checkpoint.
  [[nodiscard]] std::string state_key() const;
  /// The best value and the wait.
  [[nodiscard]] State state_dict() const {
    return {{"best_score", best_}, {"wait_count", waited_}, {"last", last_}, {"seen_version", seen_}};
  }
  /// Restores them.
  void load_state_dict(const State& state);

 private:
  [[nodiscard]] bool checks_after_epochs(const RunContext& run) const;

  /// Whether the value stops the fit whatever `patience` says.
  [[nodiscard]] bool decides_at_once(double value) const;

  [[nodiscard]] bool gives_up() const;

  /// Whether values within an epoch are ignored.
  [[nodiscard]] bool waits_for_epochs(const RunContext& run) const;

  /// A value that does not count towards `patience` may still stop the fit at once.
  void look_within_epoch(RunContext& run, const Metrics& metrics, bool counts);

  /// Applies the thresholds and `check_finite` alone.
  void check_limits(RunContext& run, std::optional<double> value);

  /// Counts the monitor's value, if it is new.
  void judge(RunContext& run);

  void follow_mode(const RunContext& run);

  /// Takes the value as one check, and requests a stop or withdraws the request.
  void count(RunContext& run, std::optional<double> value);

  EarlyStoppingOptions options_;
  Mode mode_ = options_.mode.value_or(Mode::min);
  std::optional<double> best_;
  std::optional<double> last_;
  std::int64_t waited_ = 0;
  std::int64_t seen_ = -1;      // the monitor's version at the last check, so that each value counts once
  bool expects_epochs_ = true;  // whether the user has set `max_epochs`
};

}  // namespace fulmen
