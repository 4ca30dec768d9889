#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/saving.hpp>

// Gives a checkpoint's state back to a run.

namespace fulmen::detail {

/// What gives back their states to those who have taken one from a checkpoint that then fails to load.
class Undo {
 public:
  /// Calls `load(saved)`, having asked `get` for the present state.
  template <class Get, class Load>
  void load(const State& saved, Get get, Load load) {
    try {
      steps_.push_back([load, before = deep_copy(get())] { load(before); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): one that has no state yet has none to lose
    }
    load(saved);
  }

  void run() noexcept {
    for (; !steps_.empty(); steps_.pop_back()) {
      try {
        steps_.back()();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
      }
    }
  }

 private:
  std::vector<std::function<void()>> steps_;
};

/// The `load_state_dict` of the module or the data module.
template <class Parts, class Owner>
void load_owner(Parts& parts, Undo& undo, Owner& owner, const State& state) {
  const auto load = [&](const State& given) { call_on<hooks::load_state_dict>(parts, owner, given); };
  if constexpr (is_overridden_v<hooks::state_dict, Owner>) {
    undo.load(state, [&] { return as_state(call_on<hooks::state_dict>(parts, owner)); }, load);
  } else {
    load(state);
  }
}

/// A callback's or policy's `load_state_dict` takes the state alone, or after the run and the module.
template <class Parts, class Observer>
void load_observer(Parts& parts, Undo& undo, Section section, Observer& observer, const State& state) {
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
    undo.load(state, [&] { return as_state(call_on_observer<hooks::state_dict>(parts, section, observer)); }, load);
  } else {
    load(state);
  }
}

/// What this rank saved under `key`, or what rank 0 did if the number of ranks has changed.
inline const State* own_state(const RunContext& run, const State& checkpoint, const std::string& key) {
  const State* ranks = checkpoint.find(key + "_by_rank");
  if (ranks == nullptr || std::ssize(ranks->list()) != run.world_size()) return checkpoint.find(key);
  return &ranks->list().at(static_cast<std::size_t>(run.global_rank()));
}

/// The weights, and the states of the module, the data module and the callbacks.
template <class Parts>
void restore_model(Parts& parts, State& checkpoint, Undo& undo) {
  using Load = hooks::load_state_dict;
  notify_module_and_policies<hooks::on_load_checkpoint>(parts, checkpoint);
  restore_weights(parts.module, checkpoint);
  if constexpr (module_has_v<Load, Parts>) {
    if (const State* saved = own_state(parts.run, checkpoint, "module")) load_owner(parts, undo, parts.module, *saved);
  }
  if constexpr (data_has_v<Load, Parts>) {
    if (const State* saved = own_state(parts.run, checkpoint, "data_module"))
      load_owner(parts, undo, parts.data, *saved);
  }
  notify_callbacks<hooks::on_load_checkpoint, CallbackOrder::ordinary, CallbackOrder::checkpoint>(parts, checkpoint);

  const State* loop = checkpoint.find("loop");
  if (loop == nullptr) return;  // Lightning's file: its callbacks' states are not ours
  parts.state.position.take_counters(Position::resumed_from(saved_element(*loop, 0).at("progress")));
  if (const State* ranks = checkpoint.find("callbacks_by_rank");
      ranks != nullptr && std::ssize(ranks->list()) == parts.run.world_size()) {
    apply_patch(checkpoint["callbacks"], ranks->list().at(static_cast<std::size_t>(parts.run.global_rank())));
  }
  for_each_keyed_callback<Load>(parts, [&](auto& callback, const std::string& key) {
    if (const State* saved = checkpoint.at("callbacks").find(key))
      load_observer(parts, undo, Section::callback, callback, *saved);
  });
}

FULMEN_DETAIL_PREBUILT void restore_gradients(const std::vector<at::Tensor>& parameters, const State::List& saved) {
  if (!saved.empty() && saved.size() != parameters.size()) throw StateError{"its gradients do not fit the optimizer"};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    parameter.mutable_grad().reset();
    if (saved.empty() || saved[i].is_none()) continue;
    const auto gradient = saved[i].as<at::Tensor>();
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

/// The optimizers, schedules, policies and this rank's place in the loop.
template <class Parts>
void restore_training(Parts& parts, const State& checkpoint, Undo& undo) {
  RunState& state = parts.state;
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
  const State& own =
      saved_element(checkpoint.at("loop"), had_this_rank ? static_cast<std::size_t>(parts.run.global_rank()) : 0);
  load_loop_state(state, own);
  if (!same_world) adapt_to_world_size(state, std::ssize(ranks));

  auto schedule = schedules.begin();
  std::vector<Difference> overruled;
  parts.optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t optimizer_idx) {
    const auto index = static_cast<std::size_t>(optimizer_idx);
    auto& optimizer = unwrap_optimizer(entry);
    State::List& in_force = parts.configured.at(index).options;
    const State::List configured = in_force;
    if (const State* setups = checkpoint.find("optimizer_setup")) {
      in_force = saved_element(*setups, index).at("configured").list();
      add_saved_groups(optimizer, saved_element(*setups, index), parts.module);
    } else {
      in_force =
          inferred_options(optimizers[index], Specializes<Entry, optim::Scheduled> ? &*schedule : nullptr, configured);
    }
    undo.load(
        optimizers[index], [&] { return optim::state_dict(optimizer); },
        [&optimizer](const State& given) { optim::load_state_dict(optimizer, given); });
    compare_options(in_force, configured, optimizer_idx, parts.run.is_global_zero(), overruled);
    if constexpr (Specializes<Entry, optim::Scheduled>) entry.load_state_dict(*schedule++);
    restore_gradients(optim::parameters(optimizer),
                      same_world ? saved_element(own.at("gradients"), index).list() : State::List{});
  });
  for_each_policy_with<hooks::load_state_dict>(parts, [&](auto& policy, std::size_t index) {
    if (const State* saved = policy_state<typename Parts::Policies>(checkpoint, index))
      load_observer(parts, undo, Section::accelerator, policy, *saved);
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
  constexpr bool saves_unseen = AmongCallbacks<typename Parts::Callbacks>::one_saves_unseen ||
                                (module_has_v<hooks::on_save_checkpoint, Parts> &&
                                 may_leave_trace<typename Parts::ModuleType, hooks::on_train_epoch_end>);
  if (epoch_was_closed && !stop_was_watched) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. To have its first run undone, save "
        "from a ModelCheckpoint, or from a callback whose order is CallbackOrder::checkpoint.");
  } else if (epoch_was_closed && saves_unseen) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. What it did to a state that "
        "on_save_checkpoint keeps is not undone. Keep that in state_dict, or return early if epoch_cut_short().");
  }
  if (module_has_v<hooks::training_epoch_end, Parts> && state.position.batches() > 0 &&
      !state.position.is_ending_epoch()) {
    warn("step outputs are not saved, so this epoch's training_epoch_end gets only those from after the resume.");
  }
}

/// Runs `load(checkpoint, undo)`. If that fails the weights and states are put back, and a state that does not fit is
/// an `IoError`.
template <class Load>
void with_checkpoint(torch::nn::Module& module, const std::filesystem::path& path, bool resuming, Load load) {
  if (path.empty()) {
    misconfigured(
        "[Trainer] ckpt_path is empty, as best_model_path() is until a file has been saved. Pass a file, or "
        "std::nullopt to load nothing.");
  }
  if (std::error_code unknown; is_directory(path, unknown)) {
    throw IoError{path, "is a folder. For the newest checkpoint in it, pass {.ckpt_path = latest_checkpoint(folder)}"};
  }
  State checkpoint = read_checkpoint(path);
  if (resuming && !checkpoint.contains("loop")) {
    throw IoError{path,
                  "holds no state of a fulmen run to resume. To start from its weights, call "
                  "load_state_dict(model, read_weights(path)) and fit without ckpt_path"};
  }
  const ModelSnapshot before{module};
  Undo undo;
  try {
    try {
      if (const State* patch = checkpoint.find("at_stop"); patch != nullptr && resuming)
        apply_patch(checkpoint, patch->list());
      if (const auto name = spoiled_weight(checkpoint)) {
        warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", *name, path.string()));
      }
      load(checkpoint, undo);
    } catch (const StateError& error) {
      throw IoError{path, fmt::format("does not fit this run: {}", error.what())};
    }
  } catch (...) {
    undo.run();
    before.restore();
    throw;
  }
}

}  // namespace fulmen::detail
