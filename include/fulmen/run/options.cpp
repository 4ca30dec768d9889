#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/run/options.hpp>

namespace fulmen::detail {

namespace {

void validate_limit(std::string_view option, Limit limit, bool may_be_zero = false) {
  const bool in_range = limit.count() ? *limit.count() >= 0 : limit.fraction() >= 0 && limit.fraction() <= 1;
  if (in_range && (may_be_zero || !limit.is_zero())) return;
  misconfigured("[Trainer] {} must be a count of at least {} or a fraction {} and up to 1.0, got {}.", option,
                may_be_zero ? 0 : 1, may_be_zero ? "from 0.0" : "above 0.0", limit);
}

void validate_bounds(std::string_view unit, Count least, std::optional<Count> most) {
  OptionChecks{"Trainer"}.at_least(fmt::format("min_{}", unit), least, 0);
  if (most && *most < 1) {
    misconfigured("[Trainer] max_{} must be at least 1, got {}. For no limit write fulmen::unlimited.", unit, *most);
  }
  if (most && least > *most) {
    misconfigured("[Trainer] min_{0} ({1}) exceeds max_{0} ({2}). Lower the one or raise the other.", unit, least,
                  *most);
  }
}

}  // namespace

void validate(const TrainerOptions& options) {
  const OptionChecks check{"Trainer"};
  check.at_least("accumulate_grad_batches", options.accumulate_grad_batches, 1);
  check.at_least("check_val_every_n_epoch", options.check_val_every_n_epoch, 1);
  check.at_least("fast_dev_run", options.fast_dev_run, 0);
  check.at_least("log_every_n_steps", options.log_every_n_steps, 1);
  check.at_least("num_sanity_val_steps", options.num_sanity_val_steps, 0);
  validate_limit("limit_predict_batches", options.limit_predict_batches);
  validate_limit("limit_test_batches", options.limit_test_batches);
  validate_limit("limit_train_batches", options.limit_train_batches);
  validate_limit("limit_val_batches", options.limit_val_batches, /*may_be_zero=*/true);
  validate_limit("overfit_batches", options.overfit_batches, /*may_be_zero=*/true);
  validate_limit("val_check_interval", options.val_check_interval);
  validate_bounds("epochs", options.min_epochs, options.max_epochs);
  validate_bounds("steps", options.min_steps, options.max_steps);
  if (std::isnan(options.gradient_clip_val)) {
    misconfigured("[Trainer] gradient_clip_val must be a number, got nan. 0 turns clipping off.");
  }
  if (options.max_time && !(options.max_time->count() > 0)) {
    misconfigured("[Trainer] max_time must be positive, got {} s.", options.max_time->count());
  }
  if (options.track_grad_norm && !(*options.track_grad_norm > 0)) {
    misconfigured("[Trainer] track_grad_norm must be positive or infinity, got {}. Leave it unset to track nothing.",
                  *options.track_grad_norm);
  }
  if (!options.check_val_every_n_epoch && options.val_check_interval.fraction() != 1.0) {
    misconfigured("[Trainer] val_check_interval must be a count if check_val_every_n_epoch is std::nullopt, got {}.",
                  options.val_check_interval);
  }
}

TrainerOptions effective_options(TrainerOptions options) {
  if (!options.max_epochs && !options.max_steps && !options.max_time) {
    options.max_epochs = std::max<std::int64_t>(1000, options.min_epochs);
  }
  if (options.lightning_compatible && options.on_non_finite == NonFinite::guard)
    options.on_non_finite = NonFinite::warn;
  if (!options.overfit_batches.is_zero()) {
    options.limit_train_batches = options.overfit_batches;
    if (!options.limit_val_batches.is_zero()) options.limit_val_batches = options.overfit_batches;
  }
  if (const Count batches = options.fast_dev_run; batches > 0) {
    options.limit_predict_batches = options.limit_test_batches = batches;
    options.limit_train_batches = options.limit_val_batches = batches;
    options.check_val_every_n_epoch = options.max_epochs = 1;
    options.max_steps = batches;
    options.max_time = std::nullopt;
    options.min_epochs = options.min_steps = options.num_sanity_val_steps = 0;
    options.val_check_interval = 1.0;
  }
  return options;
}

std::int64_t fraction_of(std::int64_t total, double fraction, const TrainerOptions& options) {
  const double share = static_cast<double>(total) * fraction;
  const double slack = options.lightning_compatible ? 0.0 : share * 1e-12;
  return std::min(total, static_cast<std::int64_t>(std::floor(share + slack)));
}

std::optional<std::int64_t> apply_limit(std::optional<std::int64_t> length, Limit limit, std::string_view option,
                                        const TrainerOptions& options) {
  if (limit.is_all() || limit.count() == unlimited) return length;
  if (limit.count()) return std::min(*limit.count(), length.value_or(unlimited));
  if (!length) {
    misconfigured("[Trainer] {} = {} is a fraction, but the data does not know its length. Give a count.", option,
                  limit);
  }
  const std::int64_t batches = fraction_of(*length, limit.fraction(), options);
  if (batches == 0 && *length > 0 && !limit.is_zero()) {
    misconfigured("[Trainer] {} = {} leaves none of the {} batches. Raise it, or give a count.", option, limit,
                  *length);
  }
  return batches;
}

}  // namespace fulmen::detail
