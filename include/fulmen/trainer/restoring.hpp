#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/latest_checkpoint.hpp>
#include <fulmen/io/restore_weights.hpp>
#include <fulmen/optim/detail/known.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/trainer/changed_options.hpp>
#include <fulmen/trainer/loading.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/own_states.hpp>
#include <fulmen/trainer/party_states.hpp>
#include <fulmen/trainer/saving.hpp>

// Gives a checkpoint's state back to a run.

namespace fulmen::detail {

/// The `load_state_dict` of the module or the data module. Returns the state that it had, if that is known.
template <class Parts, class Owner>
State load_owner(Parts& parts, Loading& loading, Owner& owner, const State& saved) {
  const auto load = [&](const State& given) { call_on<hooks::load_state_dict>(parts, owner, given); };
  State before;
  if constexpr (is_overridden_v<hooks::state_dict, Owner>)
    before = loading.undo.keep([&] { return as_state(call_on<hooks::state_dict>(parts, owner)); }, load);
  const bool evaluates = parts.run.entry_point() != Stage::fit;
  load(loading.reader.filled(evaluates ? with_live_buffers(saved, before) : saved));
  return before;
}

template <class Parts, class Observer>
void load_observer(Parts& parts, Loading& loading, Section section, Observer& observer, const State& saved) {
  const auto load = [&parts, &observer, section](const State& given) { give_state(parts, section, observer, given); };
  if constexpr (is_overridden_v<hooks::state_dict, Observer>)
    loading.undo.keep([&] { return as_state(call_on_observer<hooks::state_dict>(parts, section, observer)); }, load);
  load(loading.reader.filled(saved));
}

/// The weights, and the states of the module, the data module and the callbacks. An evaluation only borrows the data
/// module's, and of the callbacks only tells the loggers, so that they add to that run's logs.
template <class Parts>
void restore_model(Parts& parts, Loading& loading) {
  using Load = hooks::load_state_dict;
  State& checkpoint = loading.checkpoint;
  const bool evaluates = parts.run.entry_point() != Stage::fit;
  notify_module_and_policies<hooks::on_load_checkpoint>(parts, checkpoint);
  if (const auto spoiled = restore_weights(parts.module, checkpoint, loading.reader.fetcher())) {
    warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", *spoiled,
                     parts.state.setup.checkpoint->shown().string()));
  }
  take_own_states(checkpoint, parts.run.global_rank(), parts.run.world_size(), loading.reader.fetcher());
  if constexpr (module_has_v<Load, Parts>) {
    if (const State* saved = checkpoint.find("module")) load_owner(parts, loading, parts.module, *saved);
  }
  if constexpr (data_has_v<Load, Parts>) {
    if (const State* saved = checkpoint.find("data_module")) {
      State before = load_owner(parts, loading, parts.data, *saved);
      if (evaluates) parts.data_state_before = std::move(before);
    }
  }
  notify_callbacks<hooks::on_load_checkpoint, CallbackOrder::ordinary, CallbackOrder::checkpoint>(parts, checkpoint);
  if (!evaluates && !loading.resumes) return;  // a fast_dev_run counts from 0
  if (loading.from_lightning && loading.resumes) convert_from_lightning(checkpoint, parts.state);
  const State* loop = checkpoint.find("loop");
  if (loop == nullptr) return;  // Lightning's file: its callbacks' states are not ours
  parts.state.position.take_counters(Position::resumed_from(saved_element(*loop, 0).at("progress")));
  for_each_keyed_callback<Load>(parts, [&]<class Callback>(Callback& callback, const std::string& key) {
    const State* saved = checkpoint.at("callbacks").find(key);
    if (saved != nullptr && (!evaluates || is_overridden_v<hooks::on_log_metrics, Callback>))
      load_observer(parts, loading, Section::callback, callback, *saved);
  });
}

/// At the end of an evaluation.
template <class Parts>
void give_back_data_state([[maybe_unused]] Parts& parts) {
  if constexpr (data_has_v<hooks::state_dict, Parts>) {
    const State before = std::exchange(parts.data_state_before, {});
    if (!before.is_none()) call_on<hooks::load_state_dict>(parts, parts.data, before);
  }
}

FULMEN_DETAIL_PREBUILT void restore_gradients(const std::vector<at::Tensor>& parameters, const State::List& saved,
                                              CheckpointReader& reader) {
  if (!saved.empty() && saved.size() != parameters.size()) throw StateError{"its gradients do not fit the optimizer"};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    parameter.mutable_grad().reset();
    if (saved.empty() || saved[i].is_none()) continue;
    const at::Tensor gradient = reader.fetch(saved[i].as<at::Tensor>());
    if (gradient.sizes() != parameter.sizes()) throw StateError{"its gradients do not fit the optimizer"};
    // A dense gradient takes the parameter's strides.
    parameter.mutable_grad() = gradient.is_sparse() ? gradient.to(parameter.device(), parameter.scalar_type())
                                                    : parameter.detach().clone().copy_(gradient);
  }
}

/// A strategy finds its state wherever it stood, in a `Stack` or alone.
template <class Policies>
const State* policy_state(const State& checkpoint, std::size_t index) {
  const std::string key = Policies::key_of(index);
  const std::string name = Policies::name_of(index);
  if (const State* stacked = checkpoint.find(key + ":" + name)) return stacked;
  const State* alone = checkpoint.find("strategy_name");  // format 1 does not tell
  const bool is_own = alone != nullptr ? alone->as<std::string>() == name : Policies::defines_ranks(index);
  return is_own || !Policies::is_stacked(index) ? checkpoint.find(key) : nullptr;
}

/// Gives an optimizer its state, a tensor at a time unless its own code is to see them.
template <class Parts, class O>
void restore_optimizer(Parts& parts, Loading& loading, O& optimizer, State saved) {
  if (loading.from_lightning) {
    for (std::size_t index = 0; const auto& group : groups_of(optimizer)) {
      if (index == saved.at("param_groups").list().size()) break;
      State& indices = place_in(saved, {State("param_groups"), State(index++), State("params")});
      const std::vector<at::Tensor> tensors(std::begin(group_params(group)), std::end(group_params(group)));
      indices = order_from_lightning(indices.list(), tensors, parts.module, loading.checkpoint);
    }
  }
  if constexpr (Parts::capabilities.shards_state) {  // Adagrad has made an entry for each parameter, and wants it back
    const State others = entries_held(parts, optimizer, optim::state_dict(optimizer), /*by_this_rank=*/false);
    saved["state"] = entries_held(parts, optimizer, saved, /*by_this_rank=*/true);
    for (const auto& [index, entry] : others.dict()) saved["state"][index] = entry;
  }
  constexpr bool streams = (KnownOptimizer<O> && !Specializes<O, optim::Handover>) || std::same_as<O, optim::Muon> ||
                           (TorchOptimizer<O> && !requires { optimizer.state_dict(); });
  const TensorTransform fetch = loading.reader.fetcher();
  const ScopedValue fetching{fetch_saved_tensor, &fetch};
  const auto load = [&optimizer](const State& given) { optim::load_state_dict(optimizer, given); };
  loading.undo.keep([&] { return optim::state_dict(optimizer); }, load);
  load(streams ? saved : loading.reader.filled(saved));
}

/// Gives `training_epoch_end` what the epoch's earlier batches returned.
template <class Parts>
void restore_outputs([[maybe_unused]] Parts& parts, [[maybe_unused]] const State* saved) {
  if constexpr (module_has_v<hooks::training_epoch_end, Parts>) {
    const Position& position = parts.state.position;
    if (saved != nullptr) {
      parts.outputs.load(*saved, parts.run.device());
    } else if (position.batches() > 0 && !position.is_ending_epoch()) {
      warn(
          "the checkpoint holds no step outputs, so this epoch's training_epoch_end gets only those that are to come.");
    }
  }
}

/// The optimizers, schedules, policies and this rank's place in the loop.
template <class Parts>
void restore_training(Parts& parts, Loading& loading) {
  RunState& state = parts.state;
  State& checkpoint = loading.checkpoint;
  for (const char* small : {"lr_schedulers", "optimizer_setup", "hyper_parameters"}) {
    if (const State* saved = checkpoint.find(small)) checkpoint[small] = loading.reader.filled(*saved);
  }
  const State::List& optimizers = checkpoint.at("optimizer_states").list();
  const State::List& schedules = checkpoint.at("lr_schedulers").list();
  std::size_t scheduled = 0;
  parts.optimizers.for_each_entry(
      [&]<class Entry>(Entry&, std::int64_t) { scheduled += Specializes<Entry, optim::Scheduled> ? 1 : 0; });
  if (optimizers.size() != Parts::Optimizers::size || schedules.size() != scheduled) {
    throw StateError{fmt::format("it has {} optimizer(s) and {} schedule(s), but configure_optimizers gives {} and {}",
                                 optimizers.size(), schedules.size(), Parts::Optimizers::size, scheduled)};
  }

  const State::List& ranks = checkpoint.at("loop").list();
  const bool same_world = std::ssize(ranks) == parts.run.world_size();
  const bool had_this_rank = parts.run.global_rank() < std::ssize(ranks);
  State own =
      saved_element(checkpoint.at("loop"), had_this_rank ? static_cast<std::size_t>(parts.run.global_rank()) : 0);
  const State gradients = take_entry(own, "gradients");
  own = loading.reader.filled(own);
  load_loop_state(state, own);
  if (!same_world) {
    State::List logged;
    for (const State& rank : ranks) logged.push_back(loading.reader.filled(rank.at("logged").at("training")));
    adapt_to_world_size(state, logged);
  }
  if (had_this_rank) restore_outputs(parts, own.find("outputs"));

  auto schedule = schedules.begin();
  std::vector<Difference> overruled;
  parts.optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t optimizer_idx) {
    const auto index = static_cast<std::size_t>(optimizer_idx);
    auto& optimizer = unwrap_optimizer(entry);
    const State::List& configured = parts.configured.at(index).options;

    State saved = optimizers[index];
    if (const State* groups = saved.find("param_groups")) saved["param_groups"] = loading.reader.filled(*groups);
    State saved_schedule = Specializes<Entry, optim::Scheduled> ? *schedule++ : State{};
    std::vector<std::optional<double>> new_rates;
    if (const State* setups = checkpoint.find("optimizer_setup")) {
      const State& setup = saved_element(*setups, index);
      add_saved_groups(optimizer, setup, parts.module);
      new_rates = take_changed_options(saved, setup.at("configured").list(), configured);
    } else {
      compare_options(inferred_options(saved, saved_schedule, configured), configured, optimizer_idx,
                      parts.run.is_global_zero(), overruled);
    }
    if (loading.from_lightning && !saved_schedule.is_none())
      saved_schedule = schedule_from_lightning(saved_schedule, saved);
    restore_optimizer(parts, loading, optimizer, std::move(saved));
    if constexpr (Specializes<Entry, optim::Scheduled>) entry.load_state_dict(saved_schedule);
    set_initial_rates(entry, new_rates);

    restore_gradients(optim::parameters(optimizer), same_world ? saved_element(gradients, index).list() : State::List{},
                      loading.reader);
  });
  for_each_policy_with<hooks::load_state_dict>(parts, [&](auto& policy, std::size_t index) {
    if (const State* saved = policy_state<typename Parts::Policies>(checkpoint, index))
      load_observer(parts, loading, Section::accelerator, policy, *saved);
  });
  parts.module_changes.load(checkpoint);
  const bool closes_twice =
      saved_or(checkpoint, "epoch_was_closed", false) && !saved_or(checkpoint, "stop_was_watched", true);
  const RunId run = run_of([&](const char* key) { return saved_or<State>(checkpoint, key, {}); });
  State setup_random = random_state(state.setup.placement.devices);
  if (had_this_rank) set_random_state(state.setup.placement.devices, own.at("random"));

  // Nothing fails from here on.
  state.setup_random = std::move(setup_random);
  state.id = run.name.empty() ? RunId{.follows_unnamed = true} : run;
  parts.module_changes.apply(parts.module);
  if constexpr (std::is_base_of_v<Module, typename Parts::ModuleType>) {
    Module& module = parts.module;
    if (const State* saved = checkpoint.find("hyper_parameters"); saved != nullptr && !module.hparams().is_none()) {
      module.save_hyperparameters(
          hyperparameters_in_force(*saved, module.hparams(), overruled, parts.run.is_global_zero()));
    }
  }
  if (closes_twice) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. To have its first run undone, save "
        "from a ModelCheckpoint, or from a callback whose order is CallbackOrder::checkpoint.");
  }
}

}  // namespace fulmen::detail
