#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/holders.hpp>
#include <fulmen/data/source.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/stage_hooks.hpp>
#include <fulmen/resume/random_streams.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/batch.hpp>

// What all loops do with their data: count it, fetch it, move it and step on it.

namespace fulmen::detail {

[[noreturn]] inline void refuse_empty_data(std::string_view noun) {
  misconfigured(
      "[Trainer] the {} data has 0 batches. Pass data that has some; if the loader has drop_last, its "
      "batch_size must not exceed its rows.",
      noun);
}

template <Stage stage, class Source>
std::optional<std::int64_t> limited_length(const RunContext& run, Source& source) {
  using Hooks = StageHooks<stage>;
  if constexpr (requires { bool{source.is_limited()}; }) {
    if (source.is_limited()) return length_of(source);
  }
  const bool overfits = (stage == Stage::fit || stage == Stage::validate) && !run.options().overfit_batches.is_zero();
  return apply_limit(length_of(source), run.options().*Hooks::limit,
                     overfits ? std::string_view{"overfit_batches"} : Hooks::limit_name, run.options());
}

/// A user's source as the policies prepared it, with the batches to take.
template <class Prepared>
struct LimitedSource {
  Prepared prepared;
  std::optional<std::int64_t> batches;

  auto& source() { return dereference(prepared); }
};

template <Stage stage, class Parts, class Source>
auto prepare_source(Parts& parts, Source& source) {
  using Hooks = StageHooks<stage>;
  if (length_of(source) == 0) refuse_empty_data(Hooks::noun);
  using Prepared = decltype(parts.policies.prepare_dataloader(source, stage));
  LimitedSource<Prepared> limited{parts.policies.prepare_dataloader(source, stage), {}};
  limited.batches = limited_length<stage>(parts.run, limited.source());
  if (parts.run.sanity_checking()) {
    limited.batches =
        std::min<std::int64_t>(limited.batches.value_or(unlimited), parts.run.options().num_sanity_val_steps);
  }
  return limited;
}

/// What a `*_dataloader` hook returned, fetched once and kept.
template <class Result>
class HookData {
 public:
  template <class Hook, class Parts>
  auto& get(Parts& parts) {
    if (held_) return held_->value;
    const SetupStream on_all_ranks{parts.state, /*taken=*/parts.run.world_size() > 1};
    return held_.emplace(InPlace{[&] { return Held{call_on<Hook>(parts, provider_of<Hook>(parts))}; }}).value;
  }

 private:
  struct Held {
    Result value;  // may be a reference
  };
  std::optional<Held> held_;
};

template <class Hook, class Model, class Data>
auto hook_data_type() {
  using Provider = std::conditional_t<is_overridden_v<Hook, Data>, Data, Model>;
  if constexpr (is_overridden_v<Hook, Provider>) {
    using Result = decltype(call_hook<Hook>(std::declval<Provider&>()));
    static_assert(BatchSource<Result> || SeveralSources<Result>,
                  "fulmen: a *_dataloader hook must return a source of batches, such as a TensorLoader.");
    return std::type_identity<HookData<Result>>{};
  } else {
    return std::type_identity<Nothing>{};
  }
}

template <class Hook, class Model, class Data>
using HookDataOf = typename decltype(hook_data_type<Hook, Model, Data>())::type;

/// A function that gives the user's `argument`, or else what the hook returns, which then lives in `kept`.
template <class Hook, class Parts, class Argument, class Kept>
auto data_from([[maybe_unused]] Parts& parts, [[maybe_unused]] Argument& argument, [[maybe_unused]] Kept& kept) {
  static_assert(Something<Argument> || Something<Kept>,
                "fulmen: there is no data for this stage. Pass it as an argument, or give the module or data module "
                "a train_dataloader, val_dataloader, test_dataloader or predict_dataloader.");
  if constexpr (Something<Argument>) {
    return [&]() -> Argument& { return argument; };
  } else {
    return [&]() -> auto& { return kept.template get<Hook>(parts); };
  }
}

/// A transfer hook may change its batch in place, or return another, of any type.
template <class Hook, class Parts, class Batch, class... Args>
auto pass_through([[maybe_unused]] Parts& parts, Batch batch, [[maybe_unused]] const Args&... args) {
  if constexpr (!module_has_v<Hook, Parts> && !data_has_v<Hook, Parts>) {
    return batch;
  } else if constexpr (std::is_void_v<decltype(call_on<Hook>(parts, provider_of<Hook>(parts), batch, args...))>) {
    call_on<Hook>(parts, provider_of<Hook>(parts), batch, args...);
    return batch;
  } else {
    return call_on<Hook>(parts, provider_of<Hook>(parts), batch, args...);
  }
}

/// The batch in the precision's types and on the run's device.
template <class Parts, class Batch>
auto transfer(Parts& parts, Batch batch) {
  using Move = hooks::transfer_batch_to_device;
  parts.policies.convert_input(batch);
  auto moved = pass_through<Move>(parts, pass_through<hooks::on_before_batch_transfer>(parts, std::move(batch)),
                                  parts.run.device());
  if constexpr (!module_has_v<Move, Parts> && !data_has_v<Move, Parts>) parts.policies.batch_to_device(moved);
  auto ready = pass_through<hooks::on_after_batch_transfer>(parts, std::move(moved));
  parts.state.logbook.batch_rows() = batch_size(ready);
  return ready;
}

/// The module's and the policies' `*_step_end` all get the step's own output. What the module returns wins.
template <Stage stage, class Parts, class Output>
auto end_step(Parts& parts, Output output) {
  using Hook = typename StageHooks<stage>::step_end;
  if constexpr (!module_has_v<Hook, Parts>) {
    return parts.policies.template step_end<stage>(std::move(output));
  } else {
    auto modules = result_or_nothing([&] { return call_on<Hook>(parts, parts.module, output); });
    auto policies = parts.policies.template step_end<stage>(std::move(output));
    if constexpr (Something<decltype(modules)>) {
      return modules;
    } else {
      return policies;
    }
  }
}

}  // namespace fulmen::detail
