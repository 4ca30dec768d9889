#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/core/batch.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/data/cursor.hpp>
#include <fulmen/hooks/dispatch.hpp>
#include <fulmen/hooks/stages.hpp>

// What all loops do with their data: count it, fetch it, move it and step on it.

namespace fulmen::detail {

[[noreturn]] inline void refuse_empty_data(std::string_view noun) {
  misconfigured(
      "[Trainer] the {} data has 0 batches. Pass data that has some; if the loader has drop_last, its "
      "batch_size must not exceed its rows.",
      noun);
}

/// The batches to take from a source, or the most to take if its length is unknown.
inline std::optional<std::int64_t> apply_limit(std::optional<std::int64_t> length, Limit limit, std::string_view option,
                                               bool lightning_compatible) {
  if (limit.is_all() || limit.count() == unlimited) return length;
  if (limit.count()) return std::min(*limit.count(), length.value_or(unlimited));
  if (!length) {
    misconfigured("[Trainer] {} = {} is a fraction, but the data does not know its length. Give a count.", option,
                  limit);
  }
  const std::int64_t batches = fraction_of(*length, limit.fraction(), lightning_compatible);
  if (batches == 0 && *length > 0 && !limit.is_zero()) {
    misconfigured("[Trainer] {} = {} leaves none of the {} batches. Raise it, or give a count.", option, limit,
                  *length);
  }
  return batches;
}

template <Stage stage, class Source>
std::optional<std::int64_t> limited_length(const RunContext& run, Source& source) {
  using Hooks = StageHooks<stage>;
  return apply_limit(length_of(source), run.options().*Hooks::limit, Hooks::limit_name,
                     run.options().lightning_compatible);
}

/// A user's source as the policies prepared it, with the batches to take.
template <class Prepared>
struct LimitedSource {
  Prepared prepared;
  std::optional<std::int64_t> batches;

  auto& source() { return dereference(prepared); }
};

template <Stage stage, class Run, class Source>
auto prepare_source(Run& run, Source& source) {
  using Hooks = StageHooks<stage>;
  if (length_of(source) == 0) refuse_empty_data(Hooks::noun);
  using Prepared = decltype(run.accelerator().prepare_dataloader(source, stage));
  LimitedSource<Prepared> limited{run.accelerator().prepare_dataloader(source, stage), {}};
  limited.batches = limited_length<stage>(run, limited.source());
  if (run.sanity_checking()) {
    limited.batches = std::min<std::int64_t>(limited.batches.value_or(unlimited), run.options().num_sanity_val_steps);
  }
  return limited;
}

/// What a `*_dataloader` hook returned, fetched once and kept.
template <class Result>
class HookData {
 public:
  template <class Hook, class Run>
  auto& get(Run& run) {
    if (!held_) held_.emplace(InPlace{[&] { return Held{call_on<Hook>(run, provider_of<Hook>(run))}; }});
    return held_->value;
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

/// A transfer hook may change its batch in place, or return another, of any type.
template <class Hook, class Run, class Batch, class... Args>
auto pass_through([[maybe_unused]] Run& run, Batch batch, [[maybe_unused]] const Args&... args) {
  if constexpr (!module_has_v<Hook, Run> && !data_has_v<Hook, Run>) {
    return batch;
  } else if constexpr (std::is_void_v<decltype(call_on<Hook>(run, provider_of<Hook>(run), batch, args...))>) {
    call_on<Hook>(run, provider_of<Hook>(run), batch, args...);
    return batch;
  } else {
    return call_on<Hook>(run, provider_of<Hook>(run), batch, args...);
  }
}

/// The batch in the precision's types and on the run's device.
template <class Run, class Batch>
auto transfer(Run& run, Batch batch) {
  using Move = hooks::transfer_batch_to_device;
  run.accelerator().convert_input(batch);
  auto moved =
      pass_through<Move>(run, pass_through<hooks::on_before_batch_transfer>(run, std::move(batch)), run.device());
  if constexpr (!module_has_v<Move, Run> && !data_has_v<Move, Run>) run.accelerator().batch_to_device(moved);
  auto ready = pass_through<hooks::on_after_batch_transfer>(run, std::move(moved));
  state_of(run).logbook.batch_size = batch_size(ready);
  return ready;
}

/// The module's and the policies' `*_step_end` all get the step's own output. What the module returns wins.
template <Stage stage, class Run, class Output>
auto end_step(Run& run, Output output) {
  using Hook = typename StageHooks<stage>::step_end;
  if constexpr (!module_has_v<Hook, Run>) {
    return run.accelerator().template step_end<stage>(std::move(output));
  } else {
    auto modules = result_or_nothing([&] { return call_on<Hook>(run, run.module(), output); });
    auto policies = run.accelerator().template step_end<stage>(std::move(output));
    if constexpr (Something<decltype(modules)>) {
      return modules;
    } else {
      return policies;
    }
  }
}

}  // namespace fulmen::detail
