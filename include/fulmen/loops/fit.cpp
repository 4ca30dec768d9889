#include <algorithm>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/loops/fit.hpp>

namespace fulmen::detail {

void set_epoch_length(RunState& state, std::optional<std::int64_t> batches) {
  state.training_data.set_batches(batches);
  state.loop.batches = batches;
}

void report_lack_of_data(const Position& position) {
  if (position.total_batches() == 0) refuse_empty_data("training");
  warn(
      fmt::format("the training data has no batches for epoch {}, so training ends. Pass a source that can be read "
                  "again, or set max_epochs.",
                  position.epoch()));
}

Seeds offer_validation_seeds(RunState& state, Seeds own) {
  Seeds& saved = state.training_data.validation_seeds;
  if (!state.position.is_resumed() || saved.size() != own.size()) saved = own;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!own[i] || !saved[i]) saved[i] = own[i];
    own[i] = own[i] == saved[i] ? std::nullopt : saved[i];
  }
  return own;
}

ValidationPlan::ValidationPlan(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches)
    : enabled_{true}, every_n_epochs_{options.check_val_every_n_epoch} {
  fit_to(options, epoch_batches);
}

void ValidationPlan::fit_to(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches) {
  const Limit interval = options.val_check_interval;
  if (!enabled_ || interval.is_all()) return;
  if (!interval.count() && !epoch_batches) {
    misconfigured(
        "[Trainer] val_check_interval = {} is a fraction, but the training data does not know its length. "
        "Give a count.",
        interval);
  }
  every_n_batches_ = interval.count()
                         ? *interval.count()
                         : std::max<std::int64_t>(1, fraction_of(*epoch_batches, interval.fraction(), options));
  if (every_n_epochs_ && epoch_batches && *every_n_batches_ > *epoch_batches) {
    misconfigured(
        "[Trainer] val_check_interval = {} exceeds the {} batches of an epoch. Lower it, or set "
        "check_val_every_n_epoch = std::nullopt to count across epochs.",
        interval, *epoch_batches);
  }
}

void ValidationPlan::warn_if_out_of_reach(std::int64_t epoch_batches) {
  if (!every_n_epochs_ || every_n_batches_.value_or(0) <= epoch_batches || std::exchange(warned_, true)) return;
  warn(
      fmt::format("val_check_interval = {} exceeds the {} batches of this epoch, which was not validated. Lower it, "
                  "or set check_val_every_n_epoch = std::nullopt to count across epochs.",
                  *every_n_batches_, epoch_batches));
}

bool ValidationPlan::in_epoch(std::int64_t epoch) const {
  return enabled_ && (!every_n_epochs_ || (epoch + 1) % *every_n_epochs_ == 0);
}

}  // namespace fulmen::detail
