#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/io/checkpoint_file.hpp>
#include <fulmen/io/checkpoint_job.hpp>
#include <fulmen/io/frozen_weights.hpp>
#include <fulmen/io/latest_checkpoint.hpp>
#include <fulmen/io/set_aside.hpp>
#include <fulmen/io/shards.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/io/weights.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/trainer/loop_state.hpp>
#include <fulmen/trainer/optimizer_set.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/own_states.hpp>
#include <fulmen/trainer/party_states.hpp>
#include <fulmen/trainer/wind_down.hpp>

// Gathers a run's state into a checkpoint.

namespace fulmen::detail {

/// This rank's place in training, with what the epoch has kept for `training_epoch_end`.
template <class Parts>
State loop_state(Parts& parts) {
  State saved = save_loop_state(parts.state);
  if constexpr (module_has_v<hooks::training_epoch_end, Parts>) saved["outputs"] = parts.outputs.state();
  return saved;
}

/// This rank's loop state, with the gradients of the windows that are open.
template <class Parts>
State rank_state(Parts& parts) {
  const std::optional<State>& at_stop = parts.state.stops.state_at_stop();
  State saved = at_stop ? *at_stop : parts.wind_down.loop;
  if (saved.is_none()) saved = loop_state(parts);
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
  if constexpr (data_has_v<Get, Parts>) states["data_module"] = as_state(call_on<Get>(parts, parts.data));
  if constexpr (module_has_v<Get, Parts>) states["module"] = as_state(call_on<Get>(parts, module));

  states["callbacks"] = State::Dict{};
  for_each_keyed_callback<Get>(parts, [&](auto& callback, const std::string& key) {
    states["callbacks"][key] = as_state(call_on_observer<Get>(parts, Section::callback, callback));
  });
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

/// What those who hear of an epoch's end add in `on_save_checkpoint`, as a patch.
template <class Parts>
State::List added_by_hooks(Parts& parts, State checkpoint) {
  using Save = hooks::on_save_checkpoint;
  checkpoint["epoch"] = parts.run.current_epoch();
  checkpoint["global_step"] = parts.run.global_step();
  const State before = checkpoint;
  for_each_callback<Save>(parts.callbacks, [&]<class Callback>([[maybe_unused]] Callback& callback) {
    if constexpr (may_leave_trace<Callback, hooks::on_train_epoch_end>)
      call_on_observer<Save>(parts, Section::callback, callback, checkpoint);
  });
  if constexpr (module_has_v<Save, Parts> && may_leave_trace<typename Parts::ModuleType, hooks::on_train_epoch_end>)
    call_on<Save>(parts, parts.module, checkpoint);
  State::List patch;
  for (const auto& [key, value] : checkpoint.dict()) {
    if (!before.contains(key)) patch.push_back({{"path", State::List(1, key)}, {"value", deep_copy(value)}});
  }
  return patch;
}

/// Keeps a copy of what these hooks might change, if anyone has one of them and a checkpoint could follow.
template <class... Hooks, class Parts>
void watch_wind_down([[maybe_unused]] Parts& parts, [[maybe_unused]] bool copies_optimizers) {
  if constexpr (anyone_may_leave_trace<Parts, Hooks...>) {
    if (!expects_saves(parts)) return;
    State states = without_checkpoint_callbacks(parts, collect_states(parts));
    if (copies_optimizers) parts.wind_down.added = added_by_hooks(parts, states);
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
  State::List at_stop = parts.wind_down.patch(without_checkpoint_callbacks(parts, checkpoint));
  at_stop.insert(at_stop.end(), parts.wind_down.added.begin(), parts.wind_down.added.end());
  checkpoint["at_stop"] = std::move(at_stop);
  checkpoint["epoch_was_closed"] =
      parts.run.epoch_cut_short() && !parts.run.agreed_stop_requests().contains(StopReason::signal);
  checkpoint["stop_was_watched"] = expects_saves(parts) || !anyone_may_leave_trace<Parts, hooks::on_train_epoch_end>;
  checkpoint["epoch"] = own.at("progress").at("epoch");
  checkpoint["global_step"] = parts.run.global_step();
  checkpoint[run_key] = to_state(parts.state.id);
  if (parts.run.world_size() > 1) add_own_states(parts.accelerator, checkpoint);
  if constexpr (Parts::capabilities.shards_state) split_off_shard(checkpoint, take_entry(own, "gradients"));
  checkpoint["loop"] = parts.accelerator.all_gather(own);
  if constexpr (std::is_base_of_v<Module, typename Parts::ModuleType>) {
    const State& hparams = parts.module.fulmen::Module::hparams();
    if (!hparams.is_none()) checkpoint["hyper_parameters"] = masked(hparams);
  }
  notify<hooks::on_save_checkpoint>(parts, checkpoint);
  if (!parts.run.options().save_frozen_weights && parts.run.is_global_zero())
    leave_out_frozen(checkpoint, parts.module, parts.first_weights);
  return checkpoint;
}

/// Weights that are not finite take no other file's place.
FULMEN_DETAIL_PREBUILT void spare_earlier_file(const State& checkpoint, CheckpointJob::Paths& paths) {
  const auto [weight, buffer] = spoilage_of(checkpoint);
  if (!weight && !buffer) return;
  if (std::error_code unknown; weight && is_regular_file(paths.front(), unknown)) paths.front() += ".not_finite";
  if (buffer && has_sound_buffer(paths.front(), *buffer)) set_aside(paths.front(), paths.front());
  warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", weight ? *weight : *buffer,
                   paths.front().string()));
}

/// All ranks call this, and all hear if it fails.
template <class Ranks>
void write_on_all_ranks(Ranks& ranks, const std::filesystem::path& path, const State& checkpoint) {
  CheckpointJob{ranks, {path}, checkpoint, /*in_background=*/false, {spare_earlier_file}}.advance(ranks,
                                                                                                  /*waits=*/true);
}

}  // namespace fulmen::detail
