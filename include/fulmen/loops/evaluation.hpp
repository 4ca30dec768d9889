#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/holders.hpp>
#include <fulmen/data/cursor.hpp>
#include <fulmen/data/source.hpp>
#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/reporting.hpp>
#include <fulmen/protocol/step_output.hpp>
#include <fulmen/tensor/batch_structure.hpp>
#include <fulmen/tensor/guards.hpp>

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

template <Stage stage, bool several_loaders, class Parts, class Batch>
auto evaluate_batch(Parts& parts, Batch fetched, const std::int64_t batch_idx, const std::int64_t loader) {
  using Hooks = StageHooks<stage>;
  RunState& state = parts.state;
  state.loop.batch_idx = batch_idx;
  auto batch = transfer(parts, std::move(fetched));
  notify<typename Hooks::batch_start>(parts, batch, batch_idx, loader);
  auto output = [&] {
    auto raw = parts.policies.template step<stage>(batch, [&](auto& module, auto& part) {
      return call_evaluation_step<stage, several_loaders>(module, part, batch_idx, loader);
    });
    if constexpr (stage == Stage::predict) {
      return raw;
    } else {
      return end_step<stage>(parts, std::move(raw));
    }
  }();
  notify<typename Hooks::batch_end>(parts, std::as_const(output), batch, batch_idx, loader);
  if (!state.loop.sanity_checking) report_step_values(parts, state.logbook.evaluated_batches(stage)++);
  return output;
}

template <Stage stage, class Parts>
constexpr bool keeps_outputs() {
  if constexpr (stage == Stage::predict) {
    return true;
  } else {
    return module_has_v<typename StageHooks<stage>::outputs_end, Parts>;
  }
}

/// The outputs of all ranks in the order of the data, from this rank's and the indices of their batches.
template <class Parts, class Output>
std::vector<Output> join_outputs([[maybe_unused]] Parts& parts, [[maybe_unused]] const std::vector<Output>& own,
                                 [[maybe_unused]] const std::vector<std::int64_t>& indices) {
  std::vector<Output> all;
  if constexpr (is_savable<Output>()) {
    State::List sent;
    for (const Output& output : own)
      sent.push_back({{"index", indices[sent.size()]}, {"output", save_batch<false>(output)}});
    const std::vector<State> ranks = parts.accelerator.all_gather(State(std::move(sent)));
    std::multimap<std::int64_t, const State*> in_order;  // equal indices keep the order of the ranks
    for (const State& rank : ranks) {
      for (const State& each : rank.list()) in_order.emplace(each.at("index").as<std::int64_t>(), &each.at("output"));
    }
    for (const auto& [index, saved] : in_order) {
      Output output{};
      load_batch(output, *saved);
      all.push_back(std::move(output));
    }
  }
  return all;
}

/// Runs one loader. Returns its outputs if something takes them.
template <Stage stage, bool several_loaders, class Parts, class Source>
auto evaluate_source(Parts& parts, Source& source, std::int64_t loader, const Seeds& seeds) {
  auto limited = prepare_source<stage>(parts, source);
  auto&& range = open_pass(
      limited.source(), {.seed = loader < std::ssize(seeds) ? seeds[static_cast<std::size_t>(loader)] : std::nullopt});
  Cursor cursor{range};
  using Output = decltype(evaluate_batch<stage, several_loaders>(parts, *cursor.next(), 0, 0));
  constexpr bool keep = keeps_outputs<stage, Parts>() && Something<Output>;
  std::vector<std::conditional_t<keep, Kept<Output>, Nothing>> outputs;
  constexpr bool may_join = keep && stage == Stage::predict && requires { limited.source().joins_outputs(); };
  [[maybe_unused]] std::vector<std::int64_t> indices;
  if constexpr (may_join) {
    if (limited.source().joins_outputs() && !is_savable<Kept<Output>>()) {
      misconfigured(
          "[predict] these outputs cannot be sent to the other ranks. Return tensors, numbers or strings, or a struct "
          "whose batch_members lists all of it. Or return nothing, and write each rank's results in predict_step.");
    }
  }

  for (std::int64_t index = 0; index < limited.batches.value_or(unlimited); ++index) {
    auto batch = timed(parts, Section::loop, "data", [&] { return cursor.next(); });
    // One of several ranks may rightly get no rows.
    if (!batch && index == 0 && parts.run.world_size() == 1) refuse_empty_data(StageHooks<stage>::noun);
    if (!batch) break;
    [[maybe_unused]] auto output = evaluate_batch<stage, several_loaders>(parts, *std::move(batch), index, loader);
    if constexpr (keep) {
      if (!is_present(output)) continue;
      detach_output(output);
      if constexpr (stage == Stage::predict) for_each_tensor(output, [](at::Tensor& each) { each = each.cpu(); });
      outputs.push_back(without_optional(std::move(output)));
      if constexpr (may_join) indices.push_back(index);
    }
  }
  if constexpr (may_join) {
    if (limited.source().joins_outputs()) outputs = join_outputs(parts, outputs, indices);
  }
  return outputs;
}

/// Runs each loader. Several add a level to the list of outputs.
template <Stage stage, class Parts, class Sources>
auto evaluate_sources(Parts& parts, Sources& sources, const Seeds& seeds) {
  if constexpr (SeveralSources<Sources>) {
    std::vector<decltype(evaluate_source<stage, true>(parts, first_source(sources), 0, seeds))> outputs;
    for_each_source(sources, [&](auto& source, std::int64_t loader) {
      static_assert(std::is_same_v<decltype(evaluate_source<stage, true>(parts, source, loader, seeds)),
                                   typename decltype(outputs)::value_type>,
                    "fulmen: the step's outputs are kept in one list, so it must return one type for all loaders.");
      const auto suffix = parts.state.logbook.in_loader(loader);
      outputs.push_back(evaluate_source<stage, true>(parts, source, loader, seeds));
    });
    return outputs;
  } else {
    return evaluate_source<stage, false>(parts, dereference(sources), 0, seeds);
  }
}

struct SourceSurvey {
  std::optional<std::int64_t> batches = 0;  ///< Of all loaders, if known.
  Seeds seeds{};
};

/// Counts the batches of all loaders and reads their seeds. It throws for empty data and for limits that do not fit.
template <Stage stage, class Parts, class Sources>
SourceSurvey survey_sources(Parts& parts, Sources& sources) {
  SourceSurvey survey;
  for_each_source(sources, [&](auto& source, std::int64_t) {
    auto limited = prepare_source<stage>(parts, source);
    const bool is_known = survey.batches && limited.batches && *limited.batches != unlimited;
    survey.batches = is_known ? std::optional{*survey.batches + *limited.batches} : std::nullopt;
    survey.seeds.emplace_back();
    if constexpr (SeekableSource<std::remove_reference_t<decltype(limited.source())>>) {
      survey.seeds.back() = limited.source().seed();
    }
  });
  if (survey.seeds.empty()) refuse_empty_data(StageHooks<stage>::noun);
  return survey;
}

/// One whole loop, with its hooks. Returns the epoch values, or for `predict` the outputs. `scheduled` marks
/// the validation that training's progress is waiting for. `seeds` take the place of the loaders' own.
template <Stage stage, class Parts, class Sources>
auto evaluate(Parts& parts, Sources& sources, [[maybe_unused]] bool scheduled = false, const Seeds& seeds = {}) {
  using Hooks = StageHooks<stage>;
  static_assert(require_sources<Sources>());
  RunState& state = parts.state;
  report_between_steps(parts);
  const ScopedValue loop{state.loop, {.stage = stage, .sanity_checking = state.loop.sanity_checking}};
  state.loop.batches = survey_sources<stage>(parts, sources).batches;
  const auto own_values = state.logbook.in_evaluation();
  parts.policies.share_buffers();
  const auto training_modes = parts.record.module_changes.in_evaluation(parts.module);
  const EvalMode eval_mode{parts.module};
  const c10::AutoGradMode no_grad{false};

  notify<typename Hooks::start>(parts);
  notify<typename Hooks::epoch_start>(parts);
  auto outputs = evaluate_sources<stage>(parts, sources, seeds);
  if constexpr (stage == Stage::predict) {
    notify<typename Hooks::epoch_end>(parts);
    notify<typename Hooks::end>(parts);
    return outputs;
  } else {
    EpochValues epoch;
    epoch.collect(parts);
    if constexpr (keeps_outputs<stage, Parts>()) call_on<typename Hooks::outputs_end>(parts, parts.module, outputs);
    notify<typename Hooks::epoch_end>(parts);
    epoch.collect(parts);
    send_to_loggers(parts, epoch.for_loggers, last_update(parts.run));
    if (scheduled) state.position.end_validation();  // the last hook may write a checkpoint
    notify<typename Hooks::end>(parts);
    return std::move(epoch.results);
  }
}

}  // namespace fulmen::detail
