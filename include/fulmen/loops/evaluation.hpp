#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/core/guards.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/core/step_output.hpp>
#include <fulmen/data/source_checks.hpp>
#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/reporting.hpp>

// The one loop behind validate, test and predict.

namespace fulmen::detail {

template <Stage stage, bool several_loaders, class Model, class Batch>
auto call_evaluation_step(Model& module, Batch& batch, const std::int64_t batch_idx, const std::int64_t loader) {
  using Step = typename StageHooks<stage>::step;
  if constexpr (is_overridden_v<Step, Model>) {
    constexpr int arity = arity_v<Step, Model, Batch, const std::int64_t, const std::int64_t>;
    static_assert(!several_loaders || arity < 1 || arity == 3,
                  "fulmen: with several loaders the step must take (batch, batch_idx, dataloader_idx).");
    return call_hook<Step>(module, batch, batch_idx, loader);
  } else if constexpr (stage == Stage::predict && requires { module.forward(batch); }) {
    return module.forward(batch);
  } else {
    static_assert(stage != Stage::validate,
                  "fulmen: there is validation data, but the module has no validation_step. Add `void "
                  "validation_step(const Batch& batch)`, or leave the data out.");
    static_assert(stage != Stage::test,
                  "fulmen: the module has no test_step. Add `void test_step(const Batch& batch)`.");
    static_assert(stage != Stage::predict,
                  "fulmen: the module has no predict_step, and no forward that takes the data's batches. Add `auto "
                  "predict_step(const Batch& batch)`.");
  }
}

template <Stage stage, bool several_loaders, class Run, class Batch>
auto evaluate_batch(Run& run, Batch fetched, const std::int64_t batch_idx, const std::int64_t loader) {
  using Hooks = StageHooks<stage>;
  RunState& state = state_of(run);
  state.batch_idx = batch_idx;
  auto batch = transfer(run, std::move(fetched));
  notify<typename Hooks::batch_start>(run, batch, batch_idx, loader);
  auto output = [&] {
    auto raw = run.accelerator().template step<stage>(batch, [&](auto& module, auto& part) {
      return call_evaluation_step<stage, several_loaders>(module, part, batch_idx, loader);
    });
    if constexpr (stage == Stage::predict) {
      return raw;
    } else {
      return end_step<stage>(run, std::move(raw));
    }
  }();
  notify<typename Hooks::batch_end>(run, std::as_const(output), batch, batch_idx, loader);
  if (!state.sanity_checking) report_step_values(run, state.evaluated_batches.at(static_cast<std::size_t>(stage))++);
  return output;
}

template <Stage stage, class Run>
constexpr bool keeps_outputs() {
  if constexpr (stage == Stage::predict) {
    return true;
  } else {
    return module_has_v<typename StageHooks<stage>::outputs_end, Run>;
  }
}

/// Runs one loader. Returns its outputs if something takes them.
template <Stage stage, bool several_loaders, class Run, class Source>
auto evaluate_source(Run& run, Source& source, std::int64_t loader) {
  auto limited = prepare_source<stage>(run, source);
  auto&& range = open_pass(limited.source(), {});
  Cursor cursor{range};
  using Output = decltype(evaluate_batch<stage, several_loaders>(run, *cursor.next(), 0, 0));
  constexpr bool keep = keeps_outputs<stage, Run>() && Something<Output>;
  std::vector<std::conditional_t<keep, Kept<Output>, Nothing>> outputs;

  for (std::int64_t index = 0; index < limited.batches.value_or(unlimited); ++index) {
    auto batch = timed(run, Section::loop, "data", [&] { return cursor.next(); });
    // One of several ranks may rightly get no rows.
    if (!batch && index == 0 && run.world_size() == 1) refuse_empty_data(StageHooks<stage>::noun);
    if (!batch) break;
    [[maybe_unused]] auto output = evaluate_batch<stage, several_loaders>(run, *std::move(batch), index, loader);
    if constexpr (keep) {
      if (!is_present(output)) continue;
      detach_output(output);
      if constexpr (stage == Stage::predict) move_batch(output, c10::kCPU);
      outputs.push_back(without_optional(std::move(output)));
    }
  }
  return outputs;
}

/// Runs each loader. Several add a level to the list of outputs.
template <Stage stage, class Run, class Sources>
auto evaluate_sources(Run& run, Sources& sources) {
  if constexpr (SeveralSources<Sources>) {
    std::vector<decltype(evaluate_source<stage, true>(run, first_source(sources), 0))> outputs;
    for_each_source(sources, [&](auto& source, std::int64_t loader) {
      static_assert(std::is_same_v<decltype(evaluate_source<stage, true>(run, source, loader)),
                                   typename decltype(outputs)::value_type>,
                    "fulmen: the step's outputs are kept in one list, so it must return one type for all loaders.");
      const ScopedValue suffix{state_of(run).logbook.loader, loader};
      outputs.push_back(evaluate_source<stage, true>(run, source, loader));
    });
    return outputs;
  } else {
    return evaluate_source<stage, false>(run, dereference(sources), 0);
  }
}

/// The batches of all loaders, if known. It throws for empty data and for limits that do not fit.
template <Stage stage, class Run, class Sources>
std::optional<std::int64_t> count_evaluation_batches(Run& run, Sources& sources) {
  std::optional<std::int64_t> total = 0;
  bool any = false;
  for_each_source(sources, [&](auto& source, std::int64_t) {
    const auto batches = prepare_source<stage>(run, source).batches;
    total = total && batches && *batches != unlimited ? std::optional{*total + *batches} : std::nullopt;
    any = true;
  });
  if (!any) refuse_empty_data(StageHooks<stage>::noun);
  return total;
}

/// One whole loop, with its hooks. Returns the epoch values, or for `predict` the outputs. `scheduled` marks
/// the validation that training's progress is waiting for.
template <Stage stage, class Run, class Sources>
auto evaluate(Run& run, Sources& sources, [[maybe_unused]] bool scheduled = false) {
  using Hooks = StageHooks<stage>;
  static_assert(require_sources<Sources>());
  RunState& state = state_of(run);
  const ScopedValue in_stage{state.stage, stage};
  const ScopedValue length{state.loop_batches, count_evaluation_batches<stage>(run, sources)};
  const ScopedValue batch_idx{state.batch_idx, 0};
  const ScopedValue batch_rows{state.logbook.batch_size, 1};
  const ScopedValue evaluating{state.logbook.evaluating, true};
  const ScopedValue values{state.logbook.evaluation, {}};
  const EvalMode eval_mode{run.module()};
  const c10::AutoGradMode no_grad{false};

  notify<typename Hooks::start>(run);
  notify<typename Hooks::epoch_start>(run);
  auto outputs = evaluate_sources<stage>(run, sources);
  if constexpr (stage == Stage::predict) {
    notify<typename Hooks::epoch_end>(run);
    notify<typename Hooks::end>(run);
    return outputs;
  } else {
    EpochValues epoch;
    epoch.collect(run);
    if constexpr (keeps_outputs<stage, Run>()) call_on<typename Hooks::outputs_end>(run, run.module(), outputs);
    notify<typename Hooks::epoch_end>(run);
    epoch.collect(run);
    send_to_loggers(run, epoch.for_loggers, last_update(run));
    if (scheduled) state.progress.next = Next::step_plateaus;  // the last hook may write a checkpoint
    notify<typename Hooks::end>(run);
    return std::move(epoch.results);
  }
}

}  // namespace fulmen::detail
