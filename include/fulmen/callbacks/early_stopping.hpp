#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/run/monitor.hpp>

namespace fulmen {

// [early-stopping-options]
/// What `EarlyStopping` watches, and when it gives up.
struct EarlyStoppingOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool check_finite = true;  ///< Stops at once on NaN or infinity.
  /// Checks only after each training epoch, or only after each validation. By default it checks each new value.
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

  explicit EarlyStopping(EarlyStoppingOptions options) : options_{std::move(options)} {
    if (options_.monitor.empty()) {
      detail::misconfigured(R"([EarlyStopping] monitor is empty. Name a logged metric: {{.monitor = "val_loss"}}.)");
    }
    const detail::OptionChecks check{"EarlyStopping"};
    check.at_least("patience", options_.patience, 0);
    check.not_negative("min_delta", options_.min_delta);
    for (const auto& [name, threshold] : {std::pair{"divergence_threshold", options_.divergence_threshold},
                                          std::pair{"stopping_threshold", options_.stopping_threshold}}) {
      if (threshold && std::isnan(*threshold))
        detail::misconfigured("[EarlyStopping] {} must be a number, got nan.", name);
    }
  }

  /// The best value so far.
  [[nodiscard]] std::optional<double> best_score() const { return best_; }
  /// The checks since then.
  [[nodiscard]] std::int64_t wait_count() const { return waited_; }

  /// A fit starts afresh.
  void setup(auto& run) {
    if (run.entry_point() == Stage::fit) *this = EarlyStopping{options_};
    if constexpr (requires { run.trainer(); }) expects_epochs_ = run.trainer().options().max_epochs.has_value();
  }
  /// A resumed run stops where the first one would have.
  void on_train_start(RunContext& run) {
    mode_ = detail::known_mode(run, options_.monitor, options_.mode).value_or(Mode::min);
    if (gives_up()) run.request_stop(StopReason::early_stopping);
  }
  /// One of the two places to check.
  void on_validation_end(RunContext& run) {
    if (!checks_after_epochs(run)) {
      judge(run);
    } else if (run.was_logged(options_.monitor, LoggedBy::evaluation)) {
      look_within_epoch(run, run.metrics(), /*counts=*/!run.is_last_batch());
    }
  }
  /// A loop of your own may never end an epoch.
  void on_log_between_steps(RunContext& run, const auto& /*module*/, const Metrics& metrics) {
    look_within_epoch(run, metrics, /*counts=*/!expects_epochs_);
  }
  /// Nor may data of unknown length.
  void on_train_batch_end(RunContext& run) {
    if (run.num_batches() || run.global_step() % run.options().log_every_n_steps != 0 || waits_for_epochs(run) ||
        expects_epochs_)
      return;
    if (run.was_logged(options_.monitor, LoggedBy::training_step))
      check_limits(run, run.metrics().find(options_.monitor));
  }
  /// The other place to check.
  void on_train_epoch_end(RunContext& run) {
    if (checks_after_epochs(run)) judge(run);
  }

  /// Tells several of these apart in a checkpoint.
  [[nodiscard]] std::string state_key() const {
    return fmt::format("EarlyStopping({}, {})", options_.monitor, options_.mode.value_or(Mode::min));
  }
  /// The best value and the wait.
  [[nodiscard]] State state_dict() const {
    return {{"best_score", best_}, {"wait_count", waited_}, {"last", last_}, {"seen_version", seen_}};
  }
  /// Restores them.
  void load_state_dict(const State& state) {
    best_ = state.at("best_score").as<std::optional<double>>();
    waited_ = detail::saved_count(state, "wait_count");
    last_ = state.at("last").as<std::optional<double>>();
    seen_ = detail::saved_or<std::int64_t>(state, "seen_version", -1);
  }

 private:
  [[nodiscard]] bool checks_after_epochs(const RunContext& run) const {
    const Limit interval = run.options().val_check_interval;
    // In Python 1 == 1.0, so Lightning takes "after every batch" for "after the whole epoch".
    const bool per_epoch = interval.is_all() || (run.options().lightning_compatible && interval.count() == 1);
    return options_.check_on_train_epoch_end.value_or(per_epoch && run.options().check_val_every_n_epoch == 1);
  }

  [[nodiscard]] bool better(double value, double than) const { return detail::beats(mode_, value, than); }

  [[nodiscard]] bool decides_at_once(double value) const {
    return (options_.check_finite && !std::isfinite(value)) ||
           (options_.stopping_threshold && better(value, *options_.stopping_threshold)) ||
           (options_.divergence_threshold && better(*options_.divergence_threshold, value));
  }

  [[nodiscard]] bool gives_up() const {
    return last_ && (decides_at_once(*last_) || (waited_ > 0 && waited_ >= options_.patience));
  }

  static bool is_idle(const RunContext& run) {
    return run.entry_point() != Stage::fit || run.sanity_checking() || run.epoch_cut_short() ||
           run.options().fast_dev_run > 0;
  }

  [[nodiscard]] bool waits_for_epochs(const RunContext& run) const {
    return options_.check_on_train_epoch_end.value_or(false) || run.options().lightning_compatible;
  }

  /// A value that does not count towards `patience` may still stop the fit at once.
  FULMEN_DETAIL_PREBUILT void look_within_epoch(RunContext& run, const Metrics& metrics, bool counts) {
    const auto value = metrics.find(options_.monitor);
    if (!value || is_idle(run) || waits_for_epochs(run)) return;
    if (!counts) return check_limits(run, value);

    seen_ = run.metric_version(options_.monitor);
    const bool is_held_up =
        run.current_epoch() < run.options().min_epochs || run.global_step() < run.options().min_steps;
    if (!gives_up() || is_held_up) count(run, value);  // or the next value would take the request back
  }

  void check_limits(RunContext& run, std::optional<double> value) {
    if (!value || is_idle(run)) return;
    follow_mode(run);
    if (decides_at_once(*value)) count(run, value);
  }

  FULMEN_DETAIL_PREBUILT void judge(RunContext& run) {
    if (!is_idle(run)) count(run, detail::monitored(run, "EarlyStopping", options_.monitor, options_.strict, seen_));
  }

  void follow_mode(const RunContext& run) {
    mode_ = detail::required_mode(run, "EarlyStopping", options_.monitor, options_.mode);
  }

  void count(RunContext& run, std::optional<double> value) {
    if (!value) return;
    follow_mode(run);
    const bool gave_up = gives_up();
    const double sign = mode_ == Mode::min ? 1 : -1;

    last_ = value;
    if (!decides_at_once(*value)) {
      const bool improved = better(*value + (sign * options_.min_delta), best_.value_or(detail::worst_value(mode_)));
      if (improved) best_ = value;
      waited_ = improved ? 0 : waited_ + 1;
    }
    if (gives_up()) {
      run.request_stop(StopReason::early_stopping);
    } else if (gave_up && !run.options().lightning_compatible) {
      run.withdraw_stop(StopReason::early_stopping);  // it recovered while the request waited for min_epochs
    }
  }

  EarlyStoppingOptions options_;
  Mode mode_ = options_.mode.value_or(Mode::min);
  std::optional<double> best_;
  std::optional<double> last_;
  std::int64_t waited_ = 0;
  std::int64_t seen_ = -1;
  bool expects_epochs_ = true;
};

}  // namespace fulmen
