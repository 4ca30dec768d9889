#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <utility>

#include <c10/util/FunctionRef.h>

#include <fulmen/checkpoint/entries.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/tensor/differences.hpp>

// Reads earlier checkpoint formats. This goes by what a file lacks and not by its version, since `write_checkpoint`
// gives the present version to whatever it is handed.

namespace fulmen::detail {

/// Adds the entries that a dictionary lacks.
inline void fill_in(State& state, const State& defaults) {
  for (const auto& [key, value] : defaults.dict()) {
    if (!state.contains(key)) state[key] = value;
  }
}

inline bool has_exactly(const State& state, std::initializer_list<const char*> keys) {
  return state.is<State::Dict>() && state.dict().size() == keys.size() &&
         std::ranges::all_of(keys, [&](const char* key) { return state.contains(key); });
}

/// Lets `change` alter each element of the list under `key`.
inline void change_each(State& state, const char* key, c10::function_ref<void(State&)> change) {
  State::List list = state.at(key).list();
  for (State& element : list) change(element);
  state[key] = std::move(list);
}

/// In format 1 no file is signed, so a saver knows its files only by their names.
inline void migrate_model_checkpoint(State& state) {
  State::List names(1, state.at("last_name"));
  change_each(state, "best_k_models", [&](State& file) {
    names.push_back(file.at("name"));
    fill_in(file, {{"step", -1}});
  });
  fill_in(state, {{"id", unique_name()}, {"unsigned", names}, {"last_is_due", false}, {"interim_step", -1}});
}

/// A stock callback may be part of another or of the module, so its state is known by its keys, wherever it lies.
inline void migrate_callbacks(State& state) {
  if (state.is<State::List>()) {
    for (std::size_t i = 0; i < state.list().size(); ++i) migrate_callbacks(place_in(state, State::List(1, i)));
  }
  if (!state.is<State::Dict>()) return;
  for (const auto& entry : state.dict()) migrate_callbacks(state[entry.first]);
  if (has_exactly(state, {"best_score", "wait_count", "last"})) state["seen_version"] = -1;
  if (has_exactly(state, {"folder", "rows"})) state["columns"] = State{};
  if (has_exactly(state, {"root", "version"}) && state.at("root").is<std::string>() &&
      state.at("root").as<std::string>().starts_with('"'))
    fill_in(state, {{"place", ""}, {"fixed", State{}}});
  if (state.contains("best_k_models") && state.contains("ranked_step") && state.contains("last_name"))
    migrate_model_checkpoint(state);
}

inline void migrate_loop(State& loop) {
  const State unknown_rows{{"per_batch", State{}}, {"skipped", 0}, {"seen", State{}}};
  fill_in(loop, {{"validation_seeds", State::List{}}, {"epoch_batches", State{}}, {"epoch_rows", unknown_rows}});
  change_each(loop, "optimizers", [](State& optimizer) { fill_in(optimizer, {{"seen_version", -1}}); });
  fill_in(loop["logged"], {{"higher_is_better", State::Dict{}}, {"versions", State::Dict{}}, {"versions_given", 0}});
  change_each(loop["logged"], "training", [](State& series) { fill_in(series, {{"version", 0}}); });
}

/// Formats 1 and 2 list the ranks' states of each kind apart.
inline void migrate_own_states(State& checkpoint) {
  State::List ranks;
  for (const std::string key : {"callbacks", "module", "data_module"}) {
    const State by_rank = take_entry(checkpoint, key + "_by_rank");
    for (std::size_t rank = 0; !by_rank.is_none() && rank < by_rank.list().size(); ++rank) {
      if (rank == ranks.size()) ranks.push_back(party_states(checkpoint));
      if (key == "callbacks") {
        apply_patch(ranks[rank][key], by_rank.list()[rank]);
      } else {
        ranks[rank][key] = by_rank.list()[rank];
      }
    }
  }
  if (ranks.empty()) return;
  State::List patches;
  for (State& states : ranks) {
    migrate_callbacks(states);
    State::List patch;
    for (const auto& [key, state] : states.dict()) patch.push_back({{"path", State::List(1, key)}, {"value", state}});
    patches.emplace_back(std::move(patch));
  }
  checkpoint[own_states_key] = std::move(patches);
}

/// The entry "run" of a checkpoint whose entries `entry(key)` gives. In format 2 its first `ModelCheckpoint` names it.
inline State run_entry(c10::function_ref<State(const char*)> entry) {
  if (State run = entry(run_key); !run.is_none()) return run;
  if (const State callbacks = entry("callbacks"); callbacks.is<State::Dict>()) {
    for (const auto& [key, state] : callbacks.dict()) {
      if (key.starts_with("ModelCheckpoint(") && state.contains("id"))
        return to_state(RunId{state.at("id").as<std::string>(), true});
    }
  }
  return to_state(RunId{""});
}

/// Gives a checkpoint of any earlier format, or Lightning's, the entries of the present one. Format 1 does not name its
/// strategy, which is taken to be `strategy_name`.
inline void migrate(State& checkpoint, const std::string& strategy_name) {
  const State run = run_entry([&](const char* key) { return saved_or<State>(checkpoint, key, {}); });
  fill_in(checkpoint,
          {{run_key, run}, {"strategy_name", strategy_name}, {"epoch_was_closed", false}, {"stop_was_watched", true}});
  if (!checkpoint.contains("loop")) return;
  change_each(checkpoint, "loop", migrate_loop);
  migrate_own_states(checkpoint);
  for (const char* key : {"callbacks", "module", "data_module"}) {
    if (checkpoint.contains(key)) migrate_callbacks(checkpoint[key]);
  }
}

}  // namespace fulmen::detail
