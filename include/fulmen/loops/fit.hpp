#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/loops/evaluation.hpp>
#include <fulmen/loops/training.hpp>
#include <fulmen/resume/data_position.hpp>
#include <fulmen/resume/random_streams.hpp>

// The loop over epochs and batches.

namespace fulmen::detail {

void set_epoch_length(RunState& state, std::optional<std::int64_t> batches);

/// Throws if the training data never had a batch, and warns if it has run out.
void report_lack_of_data(const Position& position);

/// Records the validation loaders' `own` seeds. Returns those of a checkpoint that must take their place.
Seeds offer_validation_seeds(RunState& state, Seeds own);

/// When validation is due.
class ValidationPlan {
 public:
  ValidationPlan() = default;

  ValidationPlan(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches);

  /// Follows the length of an epoch, which may change. It throws if `val_check_interval` does not fit that length.
  void fit_to(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches);

  /// An epoch of unknown length shows only at its end that it was too short.
  void warn_if_out_of_reach(std::int64_t epoch_batches);

  [[nodiscard]] bool in_epoch(std::int64_t epoch) const;
  [[nodiscard]] bool at_epoch_end() const { return !every_n_batches_; }
  [[nodiscard, gnu::always_inline]] bool due(const Position& position) const {
    if (at_epoch_end()) return position.is_exhausted() && in_epoch(position.epoch());
    return (every_n_epochs_ ? position.batches() : position.total_batches()) % *every_n_batches_ == 0 &&
           in_epoch(position.epoch());
  }

 private:
  bool enabled_ = false;
  bool warned_ = false;
  std::optional<std::int64_t> every_n_epochs_;
  std::optional<std::int64_t> every_n_batches_;
};

/// Runs epochs until a limit or a stop. It calls `validate(scheduled)` for each validation.
template <class Parts, class Source, class Validate>
class FitLoop {
 public:
  FitLoop(Parts& parts, Source& source, ValidationPlan plan, Validate validate)
      : parts_{parts}, source_{source}, plan_{plan}, validate_{std::move(validate)} {}

  void run() {
    while (position().is_in_epoch() || !agree_to_stop(parts_)) {
      if (!position().is_in_epoch()) start_epoch(parts_);
      if (!position().is_ending_epoch()) run_batches();
      const bool was_empty = position().batches() == 0 && stops().is_requested(StopReason::data_exhausted);
      end_epoch(parts_, /*counts=*/!was_empty);
    }
  }

 private:
  [[nodiscard]] const Position& position() const { return parts_.state.position; }
  [[nodiscard]] Stops& stops() const { return parts_.state.stops; }
  [[nodiscard]] TrainingData& data() const { return parts_.state.training_data; }

  void run_batches() {
    // Each epoch asks for the length anew, since a source such as a replay buffer grows.
    set_epoch_length(parts_.state, limited_length<Stage::fit>(parts_.run, source_));
    plan_.fit_to(parts_.run.options(), data().batches);
    follow_new_batches(parts_.state, source_);
    if (!after_batch()) return;
    if constexpr (SeekableSource<Source>) data().offer_seed(source_.seed(), position().is_resumed());
    auto&& range = open_pass(source_, rest_of_epoch(parts_.state));

    Cursor cursor{range};
    fast_forward<Source>(parts_.state, cursor);
    do {  // NOLINT(*-avoid-do-while)
      const std::int64_t remaining = data().batches.value_or(unlimited) - position().batches();
      mark_batch_start(parts_);
      auto batch = timed(parts_, Section::loop, "data", [&] { return remaining > 0 ? cursor.next() : std::nullopt; });
      if constexpr (takes_batches_back_v<Parts>) {
        if (!batch) parts_.batch_start.forget();
      }
      if (batch) {
        data().rows.pending = batch_size(*batch);
        train_batch(parts_, *std::move(batch), remaining);
      } else if (position().batches() > 0 || data().rows.skipped > 0) {
        exhaust_data(parts_, /*may_validate=*/plan_.at_epoch_end());
        plan_.warn_if_out_of_reach(position().batches());
      } else {
        return stop_for_lack_of_data();
      }
    } while (after_batch());
  }

  /// Validates and stops where that is due. False if no further batch follows in this epoch.
  [[gnu::always_inline]] bool after_batch() {
    bool unvalidated = position().next() == Next::validation;
    if (unvalidated && plan_.due(position())) {
      if (agree_to_stop(parts_) && stops().is_urgent()) return cut_short();
      validate_(/*scheduled=*/true);
      unvalidated = false;
    }
    end_batch(parts_);
    if (!agree_to_stop(parts_)) return !position().is_exhausted();
    // Whoever asked to stop gets the metrics of the final weights.
    if (unvalidated && stops().granted().bits != 0 && !stops().is_urgent() && plan_.in_epoch(position().epoch())) {
      cut_short();
      validate_(/*scheduled=*/false);
    }
    return !position().is_exhausted() && cut_short();
  }

  bool cut_short() {
    cut_epoch_short(parts_);
    return false;
  }

  void stop_for_lack_of_data() {
    report_lack_of_data(position());
    stops().request(StopReason::data_exhausted);
    cut_short();
  }

  Parts& parts_;
  Source& source_;
  ValidationPlan plan_;
  Validate validate_;
};

template <class Parts, class GetValidation>
void check_sanity(Parts& parts, GetValidation& get_validation) {
  RunState& state = parts.state;
  const ScopedValue checking{state.loop.sanity_checking, true};
  const ScopedValue discarded{state.logbook, {}};
  notify<hooks::on_sanity_check_start>(parts);
  auto& sources = get_validation();
  {
    const RunDetour detour{state};
    evaluate<Stage::validate>(parts, sources);
  }
  notify<hooks::on_sanity_check_end>(parts);
}

/// A whole fit. Its data comes through functions, so that the `*_dataloader` hooks are called in their turn.
/// `get_validation` is `Nothing` if there is no validation.
template <class Parts, class GetTraining, class GetValidation>
void fit(Parts& parts, GetTraining get_training, [[maybe_unused]] GetValidation get_validation) {
  using Training = std::remove_reference_t<decltype(get_training())>;
  static_assert(require_sources<Training>());
  static_assert(!SeveralSources<Training>,
                "fulmen: training takes one source of batches. Join several with ranges::views::zip or concat.");

  RunState& state = parts.state;
  const GradientsOn gradients_on;
  const bool validates = !parts.run.options().limit_val_batches.is_zero();
  std::optional<SetupStream> setting_up{std::in_place, state};  // hooks that make loaders draw seeds

  if constexpr (Something<GetValidation>) {
    using Validation = std::remove_reference_t<decltype(get_validation())>;
    static_assert(require_sources<Validation>());
    if (validates && parts.run.options().num_sanity_val_steps > 0 && !any_keeps_its_position<Validation>())
      check_sanity(parts, get_validation);
  }
  auto& given = dereference(get_training());
  if constexpr (RowLoader<std::remove_reference_t<decltype(given)>>) {
    if (!state.training_data.salt) {
      const std::uint64_t salt = given.salt_for_fit();
      state.training_data.salt = parts.run.world_size() > 1 ? parts.accelerator.broadcast(salt) : salt;
    }
  }
  auto training = prepare_source<Stage::fit>(parts, given);
  set_epoch_length(state, training.batches);
  ValidationPlan plan;
  Seeds restored_seeds;
  if constexpr (Something<GetValidation>) {
    if (validates) {
      restored_seeds = offer_validation_seeds(state, survey_sources<Stage::validate>(parts, get_validation()).seeds);
      plan = {parts.run.options(), training.batches};
    }
  }
  setting_up.reset();
  state.training_data.has_validation = Something<GetValidation> && validates;
  using Source = std::remove_reference_t<decltype(training.source())>;
  if (!SeekableSource<Source> && !InFixedOrder<Source> && !parts.run.options().overfit_batches.is_zero()) {
    warn(
        "overfit_batches cannot make this data repeat its batches. Turn off its shuffling, or use one of fulmen's "
        "loaders.");
  }
  // A checkpoint may be saved before the first epoch.
  if constexpr (SeekableSource<Source>)
    state.training_data.offer_seed(training.source().seed(), state.position.is_resumed());
  start_training(parts);
  FitLoop{parts, training.source(), plan,
          [&]([[maybe_unused]] bool scheduled) {
            if constexpr (Something<GetValidation>)
              evaluate<Stage::validate>(parts, get_validation(), scheduled, restored_seeds);
          }}
      .run();
}

}  // namespace fulmen::detail
