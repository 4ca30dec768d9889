#pragma once

#include <string>

#include <fulmen/base/run_id.hpp>
#include <fulmen/tensor/state.hpp>

// Entries of a checkpoint that both its readers and its writers know.

namespace fulmen::detail {

/// The entry of a checkpoint that names its run.
inline constexpr const char* run_key = "run";

inline State to_state(const RunId& run) { return {{"id", run.name}, {"follows_unnamed", run.follows_unnamed}}; }

inline RunId run_from(const State& entry) {
  return {entry.at("id").as<std::string>(), entry.at("follows_unnamed").as<bool>()};
}

/// A checkpoint's states of the module, the data module and the callbacks.
inline State party_states(const State& checkpoint) {
  State states;
  for (const char* key : {"module", "data_module", "callbacks"}) {
    if (const State* state = checkpoint.find(key)) states[key] = *state;
  }
  return states;
}

}  // namespace fulmen::detail
