#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include <fulmen/data/random_split.hpp>
#include <fulmen/data/replay_state.hpp>
#include <fulmen/resume/changed_options.hpp>
#include <fulmen/resume/from_lightning.hpp>
#include <fulmen/resume/loop_state.hpp>
#include <fulmen/resume/own_states.hpp>
#include <fulmen/resume/restoring.hpp>
#include <fulmen/resume/sharding.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>

namespace fulmen::detail {

namespace {

/// Gives a party its state. Returns the one that it had, if that is known.
State load_party(const SavedRun& saved_run, Loading& loading, const Party& party, const State& saved) {
  const auto load = [party](const State& given) { party.load(given); };
  State before = party.get != nullptr ? loading.undo.keep([&] { return party.save(); }, load) : State{};
  const bool keeps_buffers = saved_run.run.entry_point() != Stage::fit && party.role != Party::Role::callback;
  load(loading.reader.filled(keeps_buffers ? with_live_buffers(saved, before) : saved));
  return before;
}

void restore_gradients(const std::vector<at::Tensor>& parameters, const State::List& saved, CheckpointReader& reader) {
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
const State* policy_state(const State& checkpoint, const Party& policy) {
  if (const State* stacked = checkpoint.find(policy.key + ":" + policy.policy_name)) return stacked;
  const bool is_own = !policy.is_stacked || same_leaf(checkpoint.at("strategy_name"), policy.policy_name);
  return is_own ? checkpoint.find(policy.key) : nullptr;
}

/// Gives an optimizer its state, a tensor at a time unless its own code is to see them.
void restore_optimizer(const SavedRun& saved_run, Loading& loading, const SavedOptimizer& optimizer, State saved) {
  if (loading.from_lightning) {
    for (std::size_t index = 0; const auto& group : optimizer.groups(optimizer.entry)) {
      if (index == saved.at("param_groups").list().size()) break;
      State& indices = place_in(saved, {State("param_groups"), State(index++), State("params")});
      indices = order_from_lightning(indices.list(), group, saved_run.module, loading.checkpoint);
    }
  }
  keep_own_share(saved_run, optimizer, saved);
  const TensorTransform fetch = loading.reader.fetcher();
  const ScopedValue fetching{fetch_saved_tensor, &fetch};
  const auto load = [optimizer](const State& given) { optimizer.set(optimizer.entry, given); };
  loading.undo.keep([&] { return optimizer.get(optimizer.entry); }, load);
  load(optimizer.streams ? saved : loading.reader.filled(saved));
}

void require_same_optimizers(const SavedRun& saved_run, const State& checkpoint) {
  const std::size_t optimizers = checkpoint.at("optimizer_states").list().size();
  const std::size_t schedules = checkpoint.at("lr_schedulers").list().size();
  const auto scheduled = std::ranges::count_if(saved_run.optimizers,
                                               [](const SavedOptimizer& each) { return each.get_schedule != nullptr; });
  if (optimizers == saved_run.optimizers.size() && std::cmp_equal(schedules, scheduled)) return;
  throw StateError{fmt::format("it has {} optimizer(s) and {} schedule(s), but configure_optimizers gives {} and {}",
                               optimizers, schedules, saved_run.optimizers.size(), scheduled)};
}

/// Restores the optimizers, their schedules and any `gradients`. Returns the code's options that the file overrules.
std::vector<Difference> restore_optimizers(const SavedRun& saved_run, Loading& loading, const State& gradients) {
  const State& checkpoint = loading.checkpoint;
  auto schedule = checkpoint.at("lr_schedulers").list().begin();
  std::vector<Difference> overruled;
  for (std::size_t index = 0; index < saved_run.optimizers.size(); ++index) {
    const SavedOptimizer& optimizer = saved_run.optimizers[index];
    const State::List& configured = saved_run.configured.at(index).options;
    State saved = checkpoint.at("optimizer_states").list()[index];
    if (const State* groups = saved.find("param_groups")) saved["param_groups"] = loading.reader.filled(*groups);
    State saved_schedule = optimizer.get_schedule != nullptr ? *schedule++ : State{};
    std::vector<std::optional<double>> new_rates;
    if (const State* setups = checkpoint.find("optimizer_setup")) {
      const State& setup = saved_element(*setups, index);
      optimizer.add_groups(optimizer.entry, setup, saved_run.module);
      new_rates = take_changed_options(saved, setup.at("configured").list(), configured);
    } else {
      compare_options(inferred_options(saved, saved_schedule, configured), configured, static_cast<std::int64_t>(index),
                      saved_run.run.is_global_zero(), overruled);
    }
    if (loading.from_lightning && !saved_schedule.is_none())
      saved_schedule = schedule_from_lightning(saved_schedule, saved);
    restore_optimizer(saved_run, loading, optimizer, std::move(saved));
    optimizer.set_rates(optimizer.entry, saved_schedule, new_rates);
    restore_gradients(optimizer.parameters(),
                      gradients.is_none() ? State::List{} : saved_element(gradients, index).list(), loading.reader);
  }
  return overruled;
}

/// Gives `training_epoch_end` what the epoch's earlier batches returned.
void restore_outputs(const SavedRun& saved_run, const State* saved) {
  const Position& position = saved_run.state.position;
  if (saved_run.set_outputs == nullptr) return;
  if (saved != nullptr) {
    saved_run.set_outputs(saved_run.parts, *saved);
  } else if (position.batches() > 0 && !position.is_ending_epoch()) {
    warn("the checkpoint holds no step outputs, so this epoch's training_epoch_end gets only those that are to come.");
  }
}

}  // namespace

void restore_owners(const SavedRun& saved_run, Loading& loading) {
  const RunContext& run = saved_run.run;
  State& checkpoint = loading.checkpoint;
  if (const auto spoiled = restore_weights(saved_run.module, checkpoint, loading.reader.fetcher())) {
    warn(fmt::format("the weight '{}' is not finite in the checkpoint {}.", *spoiled,
                     saved_run.state.setup.checkpoint->shown().string()));
  }
  take_own_states(checkpoint, run.global_rank(), run.world_size(), loading.reader.fetcher());
  for (const Party::Role role : {Party::Role::module, Party::Role::data_module}) {
    const auto party = std::ranges::find(saved_run.parties, role, &Party::role);
    if (party == saved_run.parties.end() || party->set == nullptr || !checkpoint.contains(party->key)) continue;
    State before = load_party(saved_run, loading, *party, checkpoint.at(party->key));
    if (role == Party::Role::data_module && run.entry_point() != Stage::fit)
      saved_run.record.data_state_before = std::move(before);
  }
}

void restore_callbacks(const SavedRun& saved_run, Loading& loading) {
  State& checkpoint = loading.checkpoint;
  const bool evaluates = saved_run.run.entry_point() != Stage::fit;
  if (!evaluates && !loading.resumes) return;  // a fast_dev_run counts from 0
  if (loading.from_lightning && loading.resumes) convert_from_lightning(checkpoint, saved_run.state);
  const State* loop = checkpoint.find("loop");
  if (loop == nullptr) return;  // Lightning's file: its callbacks' states are not ours
  saved_run.state.position.take_counters(Position::resumed_from(saved_element(*loop, 0).at("progress")));
  for (const Party& party : saved_run.parties) {
    if (party.role != Party::Role::callback || party.set == nullptr || (evaluates && !party.is_logger)) continue;
    if (const State* saved = checkpoint.at("callbacks").find(party.key)) load_party(saved_run, loading, party, *saved);
  }
}

void restore_training(const SavedRun& saved_run, Loading& loading) {
  const RunContext& run = saved_run.run;
  RunState& state = saved_run.state;
  State& checkpoint = loading.checkpoint;
  for (const char* small : {"lr_schedulers", "optimizer_setup", "hyper_parameters"}) {
    if (const State* saved = checkpoint.find(small)) checkpoint[small] = loading.reader.filled(*saved);
  }
  require_same_optimizers(saved_run, checkpoint);
  const State::List& ranks = checkpoint.at("loop").list();
  const bool same_world = std::ssize(ranks) == run.world_size();
  const bool had_this_rank = run.global_rank() < std::ssize(ranks);
  State own = saved_element(checkpoint.at("loop"), had_this_rank ? static_cast<std::size_t>(run.global_rank()) : 0);
  const State gradients = take_entry(own, "gradients");
  own = loading.reader.filled(own);
  if (const State* splits = own.find("splits"); splits != nullptr && had_this_rank) require_same_splits(*splits);
  load_loop_state(state, own);
  if (!same_world) {
    State::List logged;
    for (const State& rank : ranks) logged.push_back(loading.reader.filled(rank.at("logged").at("training")));
    adapt_to_world_size(state, logged);
  }
  if (had_this_rank) restore_outputs(saved_run, own.find("outputs"));
  const std::vector<Difference> overruled = restore_optimizers(saved_run, loading, same_world ? gradients : State{});
  for (const Party& party : saved_run.parties) {
    if (party.role != Party::Role::policy || party.set == nullptr) continue;
    if (const State* saved = policy_state(checkpoint, party)) load_party(saved_run, loading, party, *saved);
  }
  saved_run.record.module_changes.load(checkpoint);
  const bool closes_twice =
      checkpoint.at("epoch_was_closed").as<bool>() && !checkpoint.at("stop_was_watched").as<bool>();
  const RunId id = run_from(checkpoint.at(run_key));
  State setup_random = random_state(state.setup.placement.devices);
  if (had_this_rank) set_random_state(state.setup.placement.devices, own.at("random"));

  // Nothing fails from here on.
  state.setup_random = std::move(setup_random);
  state.id = id.name.empty() ? RunId{.follows_unnamed = true} : id;
  saved_run.record.module_changes.apply(saved_run.module);
  const State* hparams = checkpoint.find("hyper_parameters");
  if (Module* module = saved_run.with_hparams; module != nullptr && hparams != nullptr && !module->hparams().is_none())
    module->save_hyperparameters(
        hyperparameters_in_force(*hparams, module->hparams(), overruled, run.is_global_zero()));
  if (closes_twice) {
    warn(
        "on_train_epoch_end ran when this epoch was cut short, and will run again. To have its first run undone, save "
        "from a ModelCheckpoint, or from a callback whose order is CallbackOrder::checkpoint.");
  }
}

}  // namespace fulmen::detail
