#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string_view>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/run/limit.hpp>
#include <fulmen/tensor/clip_algorithm.hpp>

namespace fulmen {

/// What a fit does when an update's gradients hold NaN or infinity.
enum class NonFinite : std::uint8_t {
  warn,   ///< It makes the update, and warns if the loss is not finite either.
  skip,   ///< As `guard`, but for any number of updates. Each update waits for its GPU.
  stop,   ///< It drops the first such update and ends, with `StopReason::non_finite`. Each update waits for its GPU.
  guard,  ///< It drops the update, undoes what the batch did to buffers, and warns. The 20th in a row is an error.

};

// [trainer-options]
/// How a trainer runs its loops. Name the fields that you set, in this order.
struct TrainerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Batches per update.
  Count accumulate_grad_batches = 1;
  /// Validates in every n-th epoch only. With `std::nullopt`, `val_check_interval` counts on across epochs.
  std::optional<Count> check_val_every_n_epoch = 1;
  /// Makes backward throw where it first gives NaN, and shows the forward call behind that. Steps run eagerly.
  bool detect_anomaly = false;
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
  /// What gradients that are not finite lead to.
  NonFinite on_non_finite = NonFinite::guard;
  /// Trains on the same few batches in each epoch, and validates on as many. A sound model learns them by heart.
  Limit overfit_batches = 0;
  /// If false, checkpoints leave out unchanged frozen parameters, and a resume checks that yours are the same.
  bool save_frozen_weights = true;
  /// Logs the gradients' norms of this order (2, say, or infinity) before each update.
  std::optional<double> track_grad_norm{};
  /// Validates after this many training batches, or this fraction of an epoch.
  Limit val_check_interval = 1.0;
};
// [/trainer-options]

/// Options for one call of `fit`, `start`, `validate`, `test` or `predict`.
struct RunOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<std::filesystem::path> ckpt_path{};  ///< Resumes from this checkpoint, or evaluates its weights.
  std::stop_token stop_token{};                      ///< Ends training after the present batch, from any thread.
};

namespace detail {

void validate(const TrainerOptions& options);

/// The options as the loops obey them, with the default epoch limit, `overfit_batches` and `fast_dev_run` spelled out.
TrainerOptions effective_options(TrainerOptions options);

/// The whole batches in a fraction of `total`. In binary 0.29 * 100 is just short of 29, and Lightning takes 28.
std::int64_t fraction_of(std::int64_t total, double fraction, const TrainerOptions& options);

/// The batches to take from a source, or the most to take if its length is unknown.
std::optional<std::int64_t> apply_limit(std::optional<std::int64_t> length, Limit limit, std::string_view option,
                                        const TrainerOptions& options);

}  // namespace detail
}  // namespace fulmen
