#include <cmath>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/run/monitor.hpp>

namespace fulmen {

namespace {

bool skips_early_stopping(const RunContext& run) {
  return run.entry_point() != Stage::fit || run.sanity_checking() || run.epoch_cut_short() ||
         run.options().fast_dev_run > 0;
}

}  // namespace

EarlyStopping::EarlyStopping(EarlyStoppingOptions options) : options_{std::move(options)} {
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

void EarlyStopping::on_train_start(RunContext& run) {
  mode_ = detail::known_mode(run, options_.monitor, options_.mode).value_or(Mode::min);
  if (gives_up()) run.request_stop(StopReason::early_stopping);
}

void EarlyStopping::on_validation_end(RunContext& run) {
  if (!checks_after_epochs(run)) {
    judge(run);
  } else if (run.was_logged(options_.monitor, LoggedBy::evaluation)) {
    look_within_epoch(run, run.metrics(), /*counts=*/!run.is_last_batch());
  }
}

void EarlyStopping::on_train_batch_end(RunContext& run) {
  if (run.num_batches() || run.global_step() % run.options().log_every_n_steps != 0 || waits_for_epochs(run) ||
      expects_epochs_)
    return;
  if (run.was_logged(options_.monitor, LoggedBy::training_step))
    check_limits(run, run.metrics().find(options_.monitor));
}

void EarlyStopping::on_train_epoch_end(RunContext& run) {
  if (checks_after_epochs(run)) judge(run);
}

std::string EarlyStopping::state_key() const {
  return fmt::format("EarlyStopping({}, {})", options_.monitor, options_.mode.value_or(Mode::min));
}

void EarlyStopping::load_state_dict(const State& state) {
  best_ = state.at("best_score").as<std::optional<double>>();
  waited_ = detail::saved_count(state, "wait_count");
  last_ = state.at("last").as<std::optional<double>>();
  seen_ = state.at("seen_version").as<std::int64_t>();
}

bool EarlyStopping::checks_after_epochs(const RunContext& run) const {
  const Limit interval = run.options().val_check_interval;
  // In Python 1 == 1.0, so Lightning takes "after every batch" for "after the whole epoch".
  const bool per_epoch = interval.is_all() || (run.options().lightning_compatible && interval.count() == 1);
  return options_.check_on_train_epoch_end.value_or(per_epoch && run.options().check_val_every_n_epoch == 1);
}

bool EarlyStopping::decides_at_once(double value) const {
  return (options_.check_finite && !std::isfinite(value)) ||
         (options_.stopping_threshold && detail::beats(mode_, value, *options_.stopping_threshold)) ||
         (options_.divergence_threshold && detail::beats(mode_, *options_.divergence_threshold, value));
}

bool EarlyStopping::gives_up() const {
  return last_ && (decides_at_once(*last_) || (waited_ > 0 && waited_ >= options_.patience));
}

bool EarlyStopping::waits_for_epochs(const RunContext& run) const {
  return options_.check_on_train_epoch_end.value_or(false) || run.options().lightning_compatible;
}

void EarlyStopping::look_within_epoch(RunContext& run, const Metrics& metrics, bool counts) {
  const auto value = metrics.find(options_.monitor);
  if (!value || skips_early_stopping(run) || waits_for_epochs(run)) return;
  if (!counts) {
    check_limits(run, value);
    return;
  }

  seen_ = run.metric_version(options_.monitor);
  const bool is_held_up = run.current_epoch() < run.options().min_epochs || run.global_step() < run.options().min_steps;
  if (!gives_up() || is_held_up) count(run, value);  // or the next value would take the request back
}

void EarlyStopping::check_limits(RunContext& run, std::optional<double> value) {
  if (!value || skips_early_stopping(run)) return;
  follow_mode(run);
  if (decides_at_once(*value)) count(run, value);
}

void EarlyStopping::judge(RunContext& run) {
  if (!skips_early_stopping(run))
    count(run, detail::monitored(run, "EarlyStopping", options_.monitor, options_.strict, seen_));
}

void EarlyStopping::follow_mode(const RunContext& run) {
  mode_ = detail::required_mode(run, "EarlyStopping", options_.monitor, options_.mode);
}

void EarlyStopping::count(RunContext& run, std::optional<double> value) {
  if (!value) return;
  follow_mode(run);
  const bool gave_up = gives_up();
  const double sign = mode_ == Mode::min ? 1 : -1;

  last_ = value;
  if (!decides_at_once(*value)) {
    const bool improved =
        detail::beats(mode_, *value + (sign * options_.min_delta), best_.value_or(detail::worst_value(mode_)));
    if (improved) best_ = value;
    waited_ = improved ? 0 : waited_ + 1;
  }
  if (gives_up()) {
    run.request_stop(StopReason::early_stopping);
  } else if (gave_up && !run.options().lightning_compatible) {
    run.withdraw_stop(StopReason::early_stopping);  // it recovered while the request waited for min_epochs
  }
}

}  // namespace fulmen
