#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/restore_weights.hpp>
#include <fulmen/optim/detail/known.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/trainer/loading.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/overruled_options.hpp>
#include <fulmen/trainer/saving.hpp>

// Gives a checkpoint's state back to a run.

namespace fulmen::detail {

/// The `load_state_dict` of the module or the data module.
template <class Parts, class Owner>
void load_owner(Parts& parts, Loading& loading, Owner& owner, const State& saved) {
  const State state = loading.reader.filled(saved);
  const auto load = [&](const State& given) { call_on<hooks::load_state_dict>(parts, owner, given); };
  if constexpr (is_overridden_v<hooks::state_dict, Owner>) {
    loading.undo.load(state, [&] { return as_state(call_on<hooks::state_dict>(parts, owner)); }, load);
  } else {
    load(state);
  }
}

/// A callback's or policy's `load_state_dict` takes the state alone, or after the run and the module.
template <class Parts, class Observer>
void load_observer(Parts& parts, Loading& loading, Section section, Observer& observer, const State& saved) {
  const State state = loading.reader.filled(saved);
  using Load = hooks::load_state_dict;
  const auto load = [&parts, &observer, section](const State& given) {
    as_hook<Load, Observer>(parts, section, [&] {
      if constexpr (Invocable<Load, Observer, decltype(parts.run), typename Parts::ModuleType, const State>) {
        observer.load_state_dict(parts.run, parts.module, given);
      } else {
        call_hook<Load>(observer, given);
      }
    });
  };
  if constexpr (is_overridden_v<hooks::state_dict, Observer>) {
    loading.undo.load(
        state, [&] { return as_state(call_on_observer<hooks::state_dict>(parts, section, observer)); }, load);
  } else {
    load(state);
  }
}

/// What this rank saved under `key`, or what rank 0 did if the number of ranks has changed.
inline const State* saved_by_this_rank(const RunContext& run, const State& checkpoint, const std::string& key) {
  const State* ranks = checkpoint.find(key + "_by_rank");
  if (ranks == nullptr || std::ssize(ranks->list()) != run.world_size()) return checkpoint.find(key);
  return &ranks->list().at(static_cast<std::size_t>(run.global_rank()));
}

/// The weights, and the states of the module, the data module and the callbacks.
template <class Parts>
void restore_model(Parts& parts, Loading& loading) {
  using Load = hooks::load_state_dict;
  State& checkpoint = loading.checkpoint;
  notify_module_and_policies<hooks::on_load_checkpoint>(parts, checkpoint);
  if (const auto spoiled = restore_weights(parts.module, checkpoint, loading.reader.fetcher())) {
    warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", *spoiled,
                     parts.state.setup.checkpoint->shown().string()));
  }
  if constexpr (module_has_v<Load, Parts>) {
    if (const State* saved = saved_by_this_rank(parts.run, checkpoint, "module"))
      load_owner(parts, loading, parts.module, *saved);
  }
  if constexpr (data_has_v<Load, Parts>) {
    if (const State* saved = saved_by_this_rank(parts.run, checkpoint, "data_module"))
      load_owner(parts, loading, parts.data, *saved);
  }
  notify_callbacks<hooks::on_load_checkpoint, CallbackOrder::ordinary, CallbackOrder::checkpoint>(parts, checkpoint);

  if (parts.run.entry_point() == Stage::fit && !loading.resumes) return;  // a fast_dev_run counts from 0
  if (loading.from_lightning && loading.resumes) convert_from_lightning(checkpoint, parts.state);
  const State* loop = checkpoint.find("loop");
  if (loop == nullptr) return;  // Lightning's file: its callbacks' states are not ours
  parts.state.position.take_counters(Position::resumed_from(saved_element(*loop, 0).at("progress")));
  if (const State* ranks = checkpoint.find("callbacks_by_rank");
      ranks != nullptr && std::ssize(ranks->list()) == parts.run.world_size()) {
    apply_patch(checkpoint["callbacks"], ranks->list().at(static_cast<std::size_t>(parts.run.global_rank())));
  }
  for_each_keyed_callback<Load>(parts, [&](auto& callback, const std::string& key) {
    if (const State* saved = checkpoint.at("callbacks").find(key))
      load_observer(parts, loading, Section::callback, callback, *saved);
  });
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
  loading.undo.load(
      streams ? saved : loading.reader.filled(saved), [&] { return optim::state_dict(optimizer); },
      [&optimizer](const State& given) { optim::load_state_dict(optimizer, given); });
}

/// Warns where the hooks that close the resumed epoch will not act as in an unbroken run.
template <class Parts>
void warn_of_inexact_resume(const Parts& parts, bool epoch_was_closed, bool stop_was_watched) {
  const Position& position = parts.state.position;
  constexpr bool cannot_be_undone = AmongCallbacks<typename Parts::Callbacks>::one_cannot_be_undone ||
                                    (module_has_v<hooks::on_save_checkpoint, Parts> &&
                                     may_leave_trace<typename Parts::ModuleType, hooks::on_train_epoch_end>);
  if (epoch_was_closed && !stop_was_watched) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. To have its first run undone, save "
        "from a ModelCheckpoint, or from a callback whose order is CallbackOrder::checkpoint.");
  } else if (epoch_was_closed && cannot_be_undone) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. What it did to a state that "
        "on_save_checkpoint keeps is not undone. Keep that in state_dict, or return early if epoch_cut_short().");
  }
  if (module_has_v<hooks::training_epoch_end, Parts> && position.batches() > 0 && !position.is_ending_epoch()) {
    warn("step outputs are not saved, so this epoch's training_epoch_end gets only those from after the resume.");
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
  if (!same_world) adapt_to_world_size(state, std::ssize(ranks));

  auto schedule = schedules.begin();
  std::vector<Difference> overruled;
  parts.optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t optimizer_idx) {
    const auto index = static_cast<std::size_t>(optimizer_idx);
    auto& optimizer = unwrap_optimizer(entry);
    State::List& in_force = parts.configured.at(index).options;
    const State::List configured = in_force;
    State saved = optimizers[index];
    if (const State* groups = saved.find("param_groups")) saved["param_groups"] = loading.reader.filled(*groups);
    State saved_schedule = Specializes<Entry, optim::Scheduled> ? *schedule++ : State{};
    if (loading.from_lightning && !saved_schedule.is_none())
      saved_schedule = schedule_from_lightning(saved_schedule, saved);
    if (const State* setups = checkpoint.find("optimizer_setup")) {
      in_force = saved_element(*setups, index).at("configured").list();
      add_saved_groups(optimizer, saved_element(*setups, index), parts.module);
    } else {
      in_force = inferred_options(saved, saved_schedule.is_none() ? nullptr : &saved_schedule, configured);
    }
    restore_optimizer(parts, loading, optimizer, std::move(saved));
    compare_options(in_force, configured, optimizer_idx, parts.run.is_global_zero(), overruled);
    if constexpr (Specializes<Entry, optim::Scheduled>) entry.load_state_dict(saved_schedule);
    restore_gradients(optim::parameters(optimizer), same_world ? saved_element(gradients, index).list() : State::List{},
                      loading.reader);
  });
  for_each_policy_with<hooks::load_state_dict>(parts, [&](auto& policy, std::size_t index) {
    if (const State* saved = policy_state<typename Parts::Policies>(checkpoint, index))
      load_observer(parts, loading, Section::accelerator, policy, *saved);
  });
  parts.module_changes.load(checkpoint);
  const bool epoch_was_closed = saved_or(checkpoint, "epoch_was_closed", false);
  const bool stop_was_watched = saved_or(checkpoint, "stop_was_watched", true);
  if (had_this_rank) set_random_state(state.setup.placement.devices, own.at("random"));

  // Nothing fails from here on.
  parts.module_changes.apply(parts.module);
  if constexpr (std::is_base_of_v<Module, typename Parts::ModuleType>) {
    Module& module = parts.module;
    if (const State* saved = checkpoint.find("hyper_parameters"); saved != nullptr && !module.hparams().is_none()) {
      module.save_hyperparameters(
          hyperparameters_in_force(*saved, module.hparams(), overruled, parts.run.is_global_zero()));
    }
  }
  warn_of_inexact_resume(parts, epoch_was_closed, stop_was_watched);
}

}  // namespace fulmen::detail
