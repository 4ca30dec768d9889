#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <fulmen/core/holders.hpp>
#include <fulmen/loops/evaluation.hpp>
#include <fulmen/loops/training.hpp>
#include <fulmen/loops/validation_plan.hpp>

// The loop over epochs and batches.

namespace fulmen::detail {

/// Brings a source that cannot seek to where a resumed epoch had got, by reading the epoch again.
template <class Source, class Range>
void fast_forward(RunState& state, Cursor<Range>& cursor) {
  if constexpr (!SeekableSource<Source> && !KeepsItsPosition<Source>) {
    const c10::Device device = state.placement.device;
    if (state.resumed && !InFixedOrder<Source> && !std::exchange(state.warned_of_seeking, true)) {
      warn(
          fmt::format("the training data cannot seek, so it is read again up to batch {}. The resume is exact only if "
                      "its order follows from LibTorch's generator alone; fulmen's loaders are always exact.",
                      state.progress.batches));
    }
    if (state.progress.batches == 0) {
      state.random_at_epoch_start = random_state(device);
      return;
    }
    without_consuming_randomness(device, [&] {
      set_random_state(device, state.random_at_epoch_start);
      for (std::int64_t skipped = 0; skipped < state.progress.batches && cursor.advance();) ++skipped;
    });
  }
}

/// `validate(scheduled)` runs a validation.
template <class Run, class Source, class Validate>
class FitLoop {
 public:
  FitLoop(Run& run, Source& source, ValidationPlan plan, Validate validate)
      : run_{run}, state_{state_of(run)}, source_{source}, plan_{plan}, validate_{std::move(validate)} {}

  void run() {
    while (progress().next != Next::start_epoch || !agree_to_stop(run_)) {
      if (progress().next == Next::start_epoch) start_epoch(run_);
      if (progress().next < Next::epoch_monitors) run_batches();
      const bool was_empty = progress().batches == 0 && state_.stop_requests.contains(StopReason::data_exhausted);
      end_epoch(run_);
      if (was_empty) --progress().epoch;
    }
  }

 private:
  Progress& progress() { return state_.progress; }

  void run_batches() {
    measure();
    if (!carry_on()) return;
    auto&& range = open_pass(source_, {.epoch = progress().epoch, .first_batch = progress().batches, .seed = seed()});
    Cursor cursor{range};
    fast_forward<Source>(state_, cursor);
    do {  // NOLINT(*-avoid-do-while)
      const std::int64_t remaining = state_.train_batches.value_or(unlimited) - progress().batches;
      auto batch = timed(run_, Section::loop, "data", [&] { return remaining > 0 ? cursor.next() : std::nullopt; });
      if (batch) {
        train_batch(run_, *std::move(batch), remaining);
      } else if (progress().batches > 0) {
        exhaust_epoch(run_);
        plan_.warn_if_out_of_reach(progress().batches);
        if (plan_.at_epoch_end()) progress().next = Next::validation;
      } else {
        return give_up();
      }
    } while (carry_on());
  }

  /// Each epoch asks for the length anew, since a source such as a replay buffer grows.
  void measure() {
    state_.loop_batches = state_.train_batches = limited_length<Stage::fit>(run_, source_);
    plan_.fit_to(state_.options, state_.train_batches);
  }

  /// Does what follows a batch. False if no further batch follows in this epoch.
  bool carry_on() {
    bool unvalidated = progress().next == Next::validation;
    if (unvalidated && plan_.due(progress())) {
      if (agree_to_stop(run_) && in_a_hurry()) return cut_short();
      validate_(/*scheduled=*/true);
      unvalidated = false;
    }
    finish_batch(run_);
    if (!agree_to_stop(run_)) return !progress().exhausted;

    // Whoever asked to stop gets the metrics of the final weights.
    if (unvalidated && state_.granted_stops().bits != 0 && !in_a_hurry() && plan_.in_epoch(progress().epoch)) {
      cut_short();
      validate_(/*scheduled=*/false);
    }
    return !progress().exhausted && cut_short();
  }

  [[nodiscard]] bool in_a_hurry() const {
    return state_.agreed_stops.contains(StopReason::signal) || state_.agreed_stops.contains(StopReason::stop_token);
  }

  bool cut_short() {
    cut_epoch_short(state_);
    return false;
  }

  void give_up() {
    if (progress().total_batches == 0) refuse_empty_data("training");
    warn(
        fmt::format("the training data has no batches for epoch {}, so training ends. Pass a source that can be read "
                    "again, or set max_epochs.",
                    progress().epoch));
    run_.request_stop(StopReason::data_exhausted);
    cut_short();
  }

  /// The loader's own seed at first, and the checkpoint's after a resume.
  std::optional<std::uint64_t> seed() {
    if constexpr (SeekableSource<Source>) {
      if (!state_.data_seed || !state_.resumed) state_.data_seed = source_.seed();
    }
    return state_.data_seed;
  }

  Run& run_;
  RunState& state_;
  Source& source_;
  ValidationPlan plan_;
  Validate validate_;
};

template <class Run, class GetValidation>
void check_sanity(Run& run, GetValidation& get_validation) {
  RunState& state = state_of(run);
  const ScopedValue checking{state.sanity_checking, true};
  const ScopedValue discarded{state.logbook, {}};
  notify<hooks::on_sanity_check_start>(run);
  auto& sources = get_validation();
  without_consuming_randomness(run.device(), [&] { evaluate<Stage::validate>(run, sources); });
  notify<hooks::on_sanity_check_end>(run);
}

/// The data comes through functions, so that hooks which give it are called in their turn. `Nothing` means no
/// validation.
template <class Run, class GetTraining, class GetValidation>
void fit(Run& run, GetTraining get_training, [[maybe_unused]] GetValidation get_validation) {
  using Training = std::remove_reference_t<decltype(get_training())>;
  static_assert(require_sources<Training>());
  static_assert(!SeveralSources<Training>,
                "fulmen: training takes one source of batches. Join several with ranges::views::zip or concat.");

  RunState& state = state_of(run);
  const GradientsOn gradients_on;
  [[maybe_unused]] const bool validates = !run.options().limit_val_batches.is_zero();
  const State random = state.resumed ? random_state(run.device()) : State{};

  if constexpr (Something<GetValidation>) {
    using Validation = std::remove_reference_t<decltype(get_validation())>;
    static_assert(require_sources<Validation>());
    if (validates && run.options().num_sanity_val_steps > 0 && !any_keeps_its_position<Validation>())
      check_sanity(run, get_validation);
  }
  auto training = prepare_source<Stage::fit>(run, dereference(get_training()));
  state.loop_batches = state.train_batches = training.batches;
  state.measure_train_data = nullptr;
  ValidationPlan plan;
  if constexpr (Something<GetValidation>) {
    if (validates) {
      count_evaluation_batches<Stage::validate>(run, get_validation());
      plan = {run.options(), training.batches};
    }
  }
  set_random_state(run.device(), random);  // hooks that make loaders draw seeds, but not twice in an unbroken run

  start_training(run);
  FitLoop{run, training.source(), plan,
          [&]([[maybe_unused]] bool scheduled) {
            if constexpr (Something<GetValidation>) evaluate<Stage::validate>(run, get_validation(), scheduled);
          }}
      .run();
}

}  // namespace fulmen::detail
