#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string_view>

#include <fulmen/core/count.hpp>
#include <fulmen/core/errors.hpp>
#include <fulmen/core/limit.hpp>
#include <fulmen/core/named.hpp>

namespace fulmen {

/// How gradients are clipped: rescaled by their joint 2-norm, or clamped element by element.
enum class ClipAlgorithm : std::uint8_t { norm, value };

// [trainer-options]
/// How a trainer runs its loops. Name the fields that you set, in this order.
struct TrainerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Batches per update.
  Count accumulate_grad_batches = 1;
  /// Validates in every n-th epoch only. With `std::nullopt`, `val_check_interval` counts on across epochs.
  std::optional<Count> check_val_every_n_epoch = 1;
  /// Runs this many batches of each loop for one epoch, with no sanity check, logger, checkpoint or early stop.
  Count fast_dev_run = 0;
  /// What `gradient_clip_val` limits.
  ClipAlgorithm gradient_clip_algorithm = ClipAlgorithm::norm;
  /// Clips gradients before each update. Off at 0 or less.
  double gradient_clip_val = 0.0;
  /// Brings back those of Lightning's quirks that change numbers, to verify a port.
  bool lightning_compatible = false;
  /// The batches to predict, per loader.
  Limit limit_predict_batches = 1.0;
  /// The batches to test, per loader.
  Limit limit_test_batches = 1.0;
  /// The batches of a training epoch.
  Limit limit_train_batches = 1.0;
  /// The batches to validate, per loader. 0 turns validation off in `fit`.
  Limit limit_val_batches = 1.0;
  /// Hands step values to the loggers on every n-th update.
  Count log_every_n_steps = 50;
  /// Stops after this many epochs. 1000 if no `max_` option is set.
  std::optional<Count> max_epochs{};
  /// Stops at this `global_step`.
  std::optional<Count> max_steps{};
  /// Asks to stop once training has taken this long, the time before a resume included.
  std::optional<std::chrono::duration<double>> max_time{};
  /// A request to stop waits for this many epochs.
  Count min_epochs = 0;
  /// A request to stop waits for this `global_step`.
  Count min_steps = 0;
  /// Validation batches to run before training, per loader, to find mistakes early.
  Count num_sanity_val_steps = 2;
  /// Logs the gradients' norms of this order (2, say, or infinity) before each update.
  std::optional<double> track_grad_norm{};
  /// Validates after this many training batches, or this fraction of an epoch.
  Limit val_check_interval = 1.0;
};
// [/trainer-options]

/// What belongs to one call of `fit`, `start`, `validate`, `test` or `predict`.
struct RunOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<std::filesystem::path> ckpt_path{};  ///< Resumes from this checkpoint, or evaluates its weights.
  std::stop_token stop_token{};                      ///< Ends training after the present batch, from any thread.
};

namespace detail {

inline void require_at_least(std::string_view owner, std::string_view option, std::optional<Count> value, int least) {
  if (value && *value < least) misconfigured("[{}] {} must be at least {}, got {}.", owner, option, least, *value);
}

inline void validate_limit(std::string_view option, Limit limit, bool may_be_zero = false) {
  const bool in_range = limit.count() ? *limit.count() >= 0 : limit.fraction() >= 0 && limit.fraction() <= 1;
  if (in_range && (may_be_zero || !limit.is_zero())) return;
  misconfigured("[Trainer] {} must be a count of at least {} or a fraction {} and up to 1.0, got {}.", option,
                may_be_zero ? 0 : 1, may_be_zero ? "from 0.0" : "above 0.0", limit);
}

inline void validate_bounds(std::string_view unit, Count least, std::optional<Count> most) {
  require_at_least("Trainer", fmt::format("min_{}", unit), least, 0);
  if (most && *most < 1) {
    misconfigured("[Trainer] max_{} must be at least 1, got {}. For no limit write fulmen::unlimited.", unit, *most);
  }
  if (most && least > *most) {
    misconfigured("[Trainer] min_{0} ({1}) exceeds max_{0} ({2}). Lower the one or raise the other.", unit, least,
                  *most);
  }
}

inline void validate(const TrainerOptions& options) {
  require_at_least("Trainer", "accumulate_grad_batches", options.accumulate_grad_batches, 1);
  require_at_least("Trainer", "check_val_every_n_epoch", options.check_val_every_n_epoch, 1);
  require_at_least("Trainer", "fast_dev_run", options.fast_dev_run, 0);
  require_at_least("Trainer", "log_every_n_steps", options.log_every_n_steps, 1);
  require_at_least("Trainer", "num_sanity_val_steps", options.num_sanity_val_steps, 0);
  validate_limit("limit_predict_batches", options.limit_predict_batches);
  validate_limit("limit_test_batches", options.limit_test_batches);
  validate_limit("limit_train_batches", options.limit_train_batches);
  validate_limit("limit_val_batches", options.limit_val_batches, /*may_be_zero=*/true);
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

/// The options as the loops obey them: checked, with the default epoch limit and `fast_dev_run` spelled out.
inline TrainerOptions effective(TrainerOptions options) {
  validate(options);
  if (!options.max_epochs && !options.max_steps && !options.max_time) {
    options.max_epochs = std::max<std::int64_t>(1000, options.min_epochs);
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

}  // namespace detail
}  // namespace fulmen
