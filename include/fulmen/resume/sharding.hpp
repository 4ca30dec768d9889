#pragma once

#include <cstdint>
#include <string>

#include <range/v3/view/zip.hpp>

#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/resume/saved_run.hpp>

// Divides optimizers' states among the ranks, for a strategy with the capability `shards_state`.

namespace fulmen::detail {

/// The entries of an optimizer's state for the parameters whose state this rank keeps, or for the others.
inline State entries_held(const SavedRun& saved_run, const SavedOptimizer& optimizer, const State& state,
                          bool by_this_rank) {
  if (!state.contains("state") || !state.contains("param_groups")) {
    misconfigured(
        "[Trainer] the strategy divides the optimizer's state among the ranks, so its state_dict must have "
        "PyTorch's layout, with 'state' by parameter index and 'param_groups'.");
  }
  const auto entries = entries_by_index(state.at("state"));
  const ParameterGroups groups = optimizer.groups(optimizer.entry);
  State::Dict held;
  // Where the two differ in length, loading explains that.
  for (const auto& [group, saved] : ranges::views::zip(groups, state.at("param_groups").list())) {
    for (const auto& [parameter, index] : ranges::views::zip(group, saved.at("params").list())) {
      const auto entry = entries.find(std::to_string(index.as<std::int64_t>()));
      if (entry != entries.end() && saved_run.keeps_state_of(saved_run.parts, parameter) == by_this_rank)
        held.emplace_back(entry->first, *entry->second);
    }
  }
  return held;
}

/// What this rank saves of an optimizer's state.
inline State own_share(const SavedRun& saved_run, const SavedOptimizer& optimizer) {
  State state = optimizer.get(optimizer.entry);
  if (saved_run.keeps_state_of != nullptr)
    state["state"] = entries_held(saved_run, optimizer, state, /*by_this_rank=*/true);
  return state;
}

/// Cuts a saved `state` down to this rank's share. Adagrad has an entry for every parameter, so the others stay as now.
inline void keep_own_share(const SavedRun& saved_run, const SavedOptimizer& optimizer, State& state) {
  if (saved_run.keeps_state_of == nullptr) return;
  const State others = entries_held(saved_run, optimizer, optimizer.get(optimizer.entry), /*by_this_rank=*/false);
  state["state"] = entries_held(saved_run, optimizer, state, /*by_this_rank=*/true);
  for (const auto& [index, entry] : others.dict()) state["state"][index] = entry;
}

}  // namespace fulmen::detail
