#include <iterator>
#include <optional>
#include <utility>

#include <fulmen/checkpoint/entries.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/data/random_split.hpp>
#include <fulmen/resume/loop_state.hpp>
#include <fulmen/resume/own_states.hpp>
#include <fulmen/resume/saving.hpp>
#include <fulmen/resume/sharding.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen::detail {

namespace {

/// This rank's loop state, with the gradients of the windows that are open.
State rank_state(const SavedRun& saved_run) {
  const RunContext& run = saved_run.run;
  const std::optional<State>& at_stop = saved_run.state.stops.state_at_stop();
  State saved = at_stop ? *at_stop : saved_run.record.wind_down.loop;
  if (saved.is_none()) saved = loop_state(saved_run);
  State::List gradients;
  for (const SavedOptimizer& optimizer : saved_run.optimizers) {
    State::List own;
    if (saved_run.keeps_gradients || run.accumulated_batches() > 0 ||
        run.gradient_window(std::ssize(gradients)).weight > 0) {
      for (const at::Tensor& parameter : optimizer.parameters()) {
        const at::Tensor& gradient = parameter.grad();
        const bool must_be_dense =
            run.world_size() > 1 && gradient.defined() && gradient.is_sparse();  // to cross ranks
        own.emplace_back(must_be_dense ? gradient.to_dense() : gradient);
      }
    }
    gradients.emplace_back(std::move(own));
  }
  saved["gradients"] = std::move(gradients);
  if (State splits = unseeded_splits(); !splits.dict().empty()) saved["splits"] = std::move(splits);
  return saved;
}

/// The weights, and the states of the optimizers and of everyone who has one.
State collect_states(const SavedRun& saved_run) {
  const torch::nn::Module& module = saved_run.module;
  State states{{"state_dict", to_state(fulmen::state_dict(module))}};
  saved_run.record.module_changes.save(module, states);
  State::List optimizers;
  State::List setups;
  State::List schedules;
  for (const SavedOptimizer& optimizer : saved_run.optimizers) {
    optimizers.push_back(own_share(saved_run, optimizer));
    setups.push_back(saved_setup(optimizer.groups(optimizer.entry), saved_run.configured.at(setups.size()), module));
    if (optimizer.get_schedule != nullptr) schedules.push_back(optimizer.get_schedule(optimizer.entry));
  }
  states["optimizer_states"] = std::move(optimizers);
  states["optimizer_setup"] = std::move(setups);
  states["lr_schedulers"] = std::move(schedules);
  states["strategy_name"] = saved_run.strategy_name;
  State callbacks = State::Dict{};
  for (const Party& party : saved_run.parties) {
    if (party.get == nullptr) continue;
    State state = party.save();
    State& home = party.role == Party::Role::callback ? callbacks : states;
    home[party.is_stacked ? party.key + ":" + party.policy_name : party.key] = std::move(state);
  }
  states["callbacks"] = std::move(callbacks);
  return states;
}

/// Blanks the states of callbacks that write checkpoints. A resume must not undo those, since their files exist.
State without_savers(const SavedRun& saved_run, State states) {
  for (const Party& party : saved_run.parties) {
    if (party.is_saver && party.get != nullptr) states["callbacks"][party.key] = State{};
  }
  return states;
}

/// The patch that leads from the states `now` back to those at the stop. The oldest values come last, and so win.
State::List undo_patch(const WindDown& wind_down, const State& now) {
  State::List all = wind_down.before.is_none() ? State::List{} : patch_between(now, wind_down.before).list();
  all.insert(all.end(), wind_down.undo.begin(), wind_down.undo.end());
  return all;
}

/// What `add_entries` adds to a checkpoint, as a patch.
State::List added_by(const RunContext& run, State checkpoint, c10::function_ref<void(State&)> add_entries) {
  checkpoint["epoch"] = run.current_epoch();
  checkpoint["global_step"] = run.global_step();
  const State before = checkpoint;
  add_entries(checkpoint);
  State::List patch;
  for (const auto& [key, value] : checkpoint.dict()) {
    if (!before.contains(key)) patch.push_back({{"path", State::List(1, key)}, {"value", deep_copy(value)}});
  }
  return patch;
}

}  // namespace

State loop_state(const SavedRun& saved_run) {
  State saved = save_loop_state(saved_run.state);
  if (saved_run.get_outputs != nullptr) saved["outputs"] = saved_run.get_outputs(saved_run.parts);
  return saved;
}

void copy_before_wind_down(const SavedRun& saved_run, bool closes_epoch, c10::function_ref<void(State&)> add_entries) {
  State states = without_savers(saved_run, collect_states(saved_run));
  if (closes_epoch) saved_run.record.wind_down.added = added_by(saved_run.run, states, add_entries);
  const State optimizers = closes_epoch ? State{} : std::exchange(states["optimizer_states"], {});
  states = deep_copy(states);
  if (!closes_epoch) states["optimizer_states"] = optimizers;
  saved_run.record.wind_down.before = std::move(states);
}

void compare_after_wind_down(const SavedRun& saved_run) {
  WindDown& wind_down = saved_run.record.wind_down;
  wind_down.undo = undo_patch(wind_down, without_savers(saved_run, collect_states(saved_run)));
  wind_down.before = {};
}

State gather_checkpoint(const SavedRun& saved_run, c10::function_ref<void(State&)> add_entries) {
  const RunContext& run = saved_run.run;
  const WindDown& wind_down = saved_run.record.wind_down;
  if (saved_run.state.accumulation.is_in_update()) {
    misconfigured(
        "[save_checkpoint] was called in the middle of a step, from where no run could resume. Call it in "
        "on_train_batch_end.");
  }
  State own = rank_state(saved_run);
  State checkpoint = collect_states(saved_run);
  State::List at_stop = undo_patch(wind_down, without_savers(saved_run, checkpoint));
  at_stop.insert(at_stop.end(), wind_down.added.begin(), wind_down.added.end());
  checkpoint["at_stop"] = std::move(at_stop);
  checkpoint["epoch_was_closed"] = run.epoch_cut_short() && !run.agreed_stop_requests().contains(StopReason::signal);
  checkpoint["stop_was_watched"] = !saved_run.may_close_twice;
  checkpoint["epoch"] = own.at("progress").at("epoch");
  checkpoint["global_step"] = run.global_step();
  checkpoint[run_key] = to_state(saved_run.state.id);
  if (run.world_size() > 1) add_own_states(saved_run.ranks, checkpoint);
  if (saved_run.keeps_state_of != nullptr) split_off_shard(checkpoint, take_entry(own, "gradients"));
  checkpoint["loop"] = saved_run.ranks.all_gather(own);
  if (const Module* module = saved_run.with_hparams; module != nullptr && !module->hparams().is_none())
    checkpoint["hyper_parameters"] = masked(module->hparams());
  add_entries(checkpoint);
  if (!run.options().save_frozen_weights && run.is_global_zero())
    leave_out_frozen(checkpoint, saved_run.module, saved_run.record.first_weights);
  return checkpoint;
}

}  // namespace fulmen::detail
