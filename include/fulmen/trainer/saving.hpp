#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/base/type_name.hpp>
#include <fulmen/io/checkpoint_file.hpp>
#include <fulmen/io/checkpoint_job.hpp>
#include <fulmen/io/frozen_weights.hpp>
#include <fulmen/io/shards.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/io/weights.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/trainer/loop_state.hpp>
#include <fulmen/trainer/optimizer_set.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/wind_down.hpp>

// Gathers a run's state into a checkpoint.

namespace fulmen::detail {

/// Calls `function(callback, key)` for each callback that declares the hook. The key is its `state_key` or its type's
/// name, numbered from the second of that name on.
template <class Hook, class Parts, class Function>
void for_each_keyed_callback(Parts& parts, Function function) {
  std::map<std::string, int> seen;
  for_each_callback<Hook>(parts.callbacks, [&]<class Callback>(Callback& callback) {
    std::string key = bare_name(type_name<std::remove_const_t<Callback>>());
    if constexpr (requires { callback.state_key(); }) key = callback.state_key();
    const int earlier = seen[key]++;
    function(callback, earlier == 0 ? key : fmt::format("{}#{}", key, earlier));
  });
}

/// Calls `function(policy, index)` for each of the policies and their per-run states that declares the hook.
template <class Hook, class Parts, class Function>
void for_each_policy_with(Parts& parts, Function function) {
  auto policies = parts.policies.observers();
  for_each_element(policies, [&]<class Holder>([[maybe_unused]] Holder& holder, [[maybe_unused]] std::size_t index) {
    if constexpr (is_overridden_v<Hook, CallbackIn<Holder>>) {
      with_callback(holder, [&](auto& policy) { function(policy, index); });
    }
  });
}

template <class Result>
State as_state(Result result) {
  static_assert(std::is_convertible_v<Result, State>,
                "fulmen: state_dict must return a fulmen::State. If it is no hook, add `using not_hooks = "
                "fulmen::hook_list<fulmen::hooks::state_dict>;`.");
  return result;
}

/// This rank's loop state, with the gradients of the windows that are open.
template <class Parts>
State rank_state(Parts& parts) {
  const std::optional<State>& at_stop = parts.state.stops.state_at_stop();
  State saved = at_stop ? *at_stop : parts.wind_down.loop;
  if (saved.is_none()) saved = save_loop_state(parts.state);
  // Who clears the gradients by hand may let them add up over several updates.
  constexpr bool may_keep = is_manual_v<typename Parts::ModuleType> || module_has_v<hooks::optimizer_zero_grad, Parts>;
  State::List gradients;
  parts.optimizers.for_each([&](auto& optimizer, std::int64_t index) {
    State::List own;
    const bool holds_share = Parts::capabilities.shards_state && parts.run.accumulated_batches() > 0;
    if (may_keep || holds_share || parts.run.gradient_window(index).weight > 0) {
      for (const at::Tensor& parameter : optim::parameters(optimizer)) {
        const at::Tensor& gradient = parameter.grad();
        const bool must_be_dense =
            parts.run.world_size() > 1 && gradient.defined() && gradient.is_sparse();  // to cross ranks
        own.emplace_back(must_be_dense ? gradient.to_dense() : gradient);
      }
    }
    gradients.emplace_back(std::move(own));
  });
  saved["gradients"] = std::move(gradients);
  return saved;
}

/// The entries of an optimizer's state for the parameters whose state this rank keeps, or for the others.
template <class Parts, class O>
State entries_held(Parts& parts, const O& optimizer, const State& state, bool by_this_rank) {
  if (!state.contains("state") || !state.contains("param_groups")) {
    misconfigured(
        "[Trainer] the strategy divides the optimizer's state among the ranks, so its state_dict must have "
        "PyTorch's layout, with 'state' by parameter index and 'param_groups'.");
  }
  const auto entries = entries_by_index(state.at("state"));
  const State::List& groups = state.at("param_groups").list();
  State::Dict held;
  for (auto saved = groups.begin(); const auto& group : groups_of(optimizer)) {
    if (saved == groups.end()) break;  // loading explains that
    const State::List& indices = saved++->at("params").list();
    for (auto index = indices.begin(); const at::Tensor& parameter : group_params(group)) {
      if (index == indices.end()) break;
      const auto entry = entries.find(std::to_string(index++->template as<std::int64_t>()));
      if (entry != entries.end() && parts.policies.keeps_state_of(parameter) == by_this_rank)
        held.emplace_back(entry->first, *entry->second);
    }
  }
  return held;
}

/// What rank 0's callbacks saved, and for each rank a patch that makes its own of that.
template <class Parts>
void share_callback_states(Parts& parts, State& states) {
  if (parts.run.world_size() == 1 || states.at("callbacks").dict().empty()) return;
  const State first = parts.accelerator.broadcast(states.at("callbacks"));
  states["callbacks_by_rank"] = parts.accelerator.all_gather(patch_between(first, states.at("callbacks")));
}

/// The weights, and the states of the optimizers and of everyone who has one.
template <class Parts>
State collect_states(Parts& parts) {
  using Get = hooks::state_dict;
  auto& module = parts.module;
  State states{{"state_dict", to_state(fulmen::state_dict(module))}};
  parts.module_changes.save(module, states);

  State::List optimizers;
  State::List setups;
  State::List schedules;
  parts.optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t index) {
    [[maybe_unused]] State& saved = optimizers.emplace_back(optim::state_dict(unwrap_optimizer(entry)));
    if constexpr (Parts::capabilities.shards_state)
      saved["state"] = entries_held(parts, unwrap_optimizer(entry), saved, /*by_this_rank=*/true);
    setups.push_back(
        saved_setup(unwrap_optimizer(entry), parts.configured.at(static_cast<std::size_t>(index)), module));
    if constexpr (Specializes<Entry, optim::Scheduled>) schedules.push_back(entry.state_dict());
  });
  states["optimizer_states"] = std::move(optimizers);
  states["optimizer_setup"] = std::move(setups);
  states["lr_schedulers"] = std::move(schedules);

  using Policies = typename Parts::Policies;
  states["strategy_name"] = Policies::name_of(2);
  for_each_policy_with<Get>(parts, [&](auto& policy, std::size_t index) {
    const std::string key =
        Policies::key_of(index) + (Policies::is_stacked(index) ? ":" + Policies::name_of(index) : "");
    states[key] = as_state(call_on_observer<Get>(parts, Section::accelerator, policy));
  });
  [[maybe_unused]] const auto save_on_each_rank = [&](const std::string& key, auto& owner) {
    states[key] = as_state(call_on<Get>(parts, owner));
    if (parts.run.world_size() > 1) states[key + "_by_rank"] = parts.accelerator.all_gather(states.at(key));
  };
  if constexpr (data_has_v<Get, Parts>) save_on_each_rank("data_module", parts.data);
  if constexpr (module_has_v<Get, Parts>) save_on_each_rank("module", module);
  states["callbacks"] = State::Dict{};
  for_each_keyed_callback<Get>(parts, [&](auto& callback, const std::string& key) {
    states["callbacks"][key] = as_state(call_on_observer<Get>(parts, Section::callback, callback));
  });
  share_callback_states(parts, states);
  return states;
}

/// Those of them that a resumed run takes as they were at a stop. What has been saved since stays saved.
template <class Parts>
State without_checkpoint_callbacks(Parts& parts, State states) {
  for_each_keyed_callback<hooks::state_dict>(parts,
                                             [&]<class Callback>(Callback&, [[maybe_unused]] const std::string& key) {
                                               if constexpr (order_of<Callback>() == CallbackOrder::checkpoint)
                                                 states["callbacks"][key] = State{};
                                             });
  return states;
}

template <class Parts>
bool expects_saves(const Parts& parts) {
  return AmongCallbacks<typename Parts::Callbacks>::one_writes_checkpoints || parts.has_own_loop;
}

/// Keeps a copy of what these hooks might change, if anyone has one of them and a checkpoint could follow.
template <class... Hooks, class Parts>
void watch_wind_down([[maybe_unused]] Parts& parts, [[maybe_unused]] bool copies_optimizers) {
  if constexpr (anyone_may_leave_trace<Parts, Hooks...>) {
    if (!expects_saves(parts)) return;
    State states = without_checkpoint_callbacks(parts, collect_states(parts));
    const State optimizers = copies_optimizers ? State{} : std::exchange(states["optimizer_states"], {});
    states = deep_copy(states);
    if (!copies_optimizers) states["optimizer_states"] = optimizers;
    parts.wind_down.watch(std::move(states));
  }
}

template <class... Hooks, class Parts>
void stop_watching_wind_down([[maybe_unused]] Parts& parts) {
  if constexpr (anyone_may_leave_trace<Parts, Hooks...>) {
    if (parts.wind_down.is_watching())
      parts.wind_down.stop_watching(without_checkpoint_callbacks(parts, collect_states(parts)));
  }
}

template <class Parts>
State collect_checkpoint(Parts& parts) {
  if (parts.state.accumulation.is_in_update()) {
    misconfigured(
        "[save_checkpoint] was called in the middle of a step, from where no run could resume. Call it in "
        "on_train_batch_end.");
  }
  State own = rank_state(parts);
  State checkpoint = collect_states(parts);
  checkpoint["at_stop"] = parts.wind_down.patch(without_checkpoint_callbacks(parts, checkpoint));
  checkpoint["epoch_was_closed"] =
      parts.run.epoch_cut_short() && !parts.run.agreed_stop_requests().contains(StopReason::signal);
  checkpoint["stop_was_watched"] = expects_saves(parts) || !anyone_may_leave_trace<Parts, hooks::on_train_epoch_end>;
  checkpoint["epoch"] = own.at("progress").at("epoch");
  checkpoint["global_step"] = parts.run.global_step();
  if constexpr (Parts::capabilities.shards_state) split_off_shard(checkpoint, take_entry(own, "gradients"));
  checkpoint["loop"] = parts.accelerator.all_gather(own);
  if constexpr (std::is_base_of_v<Module, typename Parts::ModuleType>) {
    const State& hparams = parts.module.fulmen::Module::hparams();
    if (!hparams.is_none()) checkpoint["hyper_parameters"] = hparams;
  }
  notify<hooks::on_save_checkpoint>(parts, checkpoint);
  if (!parts.run.options().save_frozen_weights && parts.run.is_global_zero())
    leave_out_frozen(checkpoint, parts.module, parts.first_weights);
  return checkpoint;
}

/// Weights that are not finite take no other file's place.
FULMEN_DETAIL_PREBUILT void spare_earlier_file(const State& checkpoint, CheckpointJob::Paths& paths) {
  const auto name = spoiled_weight(checkpoint);
  if (!name) return;
  if (std::error_code unknown; is_regular_file(paths.front(), unknown)) paths.front() += ".not_finite";
  warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", *name, paths.front().string()));
}

/// All ranks call this, and all hear if it fails.
template <class Ranks>
void write_on_all_ranks(Ranks& ranks, const std::filesystem::path& path, const State& checkpoint) {
  CheckpointJob{ranks, {path}, checkpoint, /*in_background=*/false, {spare_earlier_file}}.advance(ranks,
                                                                                                  /*waits=*/true);
}

}  // namespace fulmen::detail
