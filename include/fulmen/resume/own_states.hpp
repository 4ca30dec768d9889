#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/checkpoint/entries.hpp>
#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/data/replay_state.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/state.hpp>

// A checkpoint holds rank 0's states of the module, the data module and the callbacks, and how other ranks' differ.

namespace fulmen::detail {

/// This rank's `party_states` as they were at any stop, each as one named change of a patch.
inline State own_changes(const State& checkpoint) {
  State states = party_states(checkpoint);
  for (const State& change : checkpoint.at("at_stop").list()) {
    const State::List& path = change.at("path").list();
    if (!path.empty() && states.contains(path.front().as<std::string>())) place_in(states, path) = change.at("value");
  }
  State changes = State::Dict{};
  for (const auto& [key, state] : states.dict()) {
    if (key != "callbacks") changes[key] = {{"path", State::List(1, key)}, {"value", state}};
  }
  for (const auto& [key, state] : states.at("callbacks").dict())
    changes["callbacks/" + key] = {{"path", State::List{State("callbacks"), State(key)}}, {"value", state}};
  return changes;
}

inline State outline_of(const State& changes) {
  State outline = State::Dict{};
  for (const auto& [name, change] : changes.dict())
    outline[name] = {{"digest", digest_of(change)}, {"bytes", tensor_bytes(change)}};
  return outline;
}

/// Adds the states that differ from rank 0's. If those are large, each rank writes its own into its shard instead.
inline void add_own_states(const Ranks& ranks, State& checkpoint) {
  constexpr std::int64_t most_to_send = 1 << 20;
  const State changes = own_changes(checkpoint);
  const std::vector<State> outlines = ranks.all_gather(outline_of(changes));
  State::List own;
  std::int64_t bytes = 0;
  bool differ = false;
  for (std::size_t rank = 1; rank < outlines.size(); ++rank) {
    for (const auto& [name, outline] : outlines[rank].dict()) {
      const State* first = outlines.front().find(name);
      if (first != nullptr && same_leaf(first->at("digest"), outline.at("digest"))) continue;
      differ = true;
      bytes += outline.at("bytes").as<std::int64_t>();
      if (std::cmp_equal(rank, ranks.global_rank())) own.push_back(changes.at(name));
    }
  }
  if (bytes > most_to_send) {
    checkpoint[own_states_key] = State::List(outlines.size(), State::List{});
    checkpoint[own_shard_key][own_states_key] = std::move(own);
  } else if (differ) {
    checkpoint[own_states_key] = ranks.all_gather(State(own));
  }
}

/// The states of each rank that wrote the checkpoint, or none if all had the same.
inline State::List states_by_rank(const State& checkpoint) {
  State::List ranks;
  if (const State* patches = checkpoint.find(own_states_key)) {
    for (const State& patch : patches->list()) apply_patch(ranks.emplace_back(party_states(checkpoint)), patch);
  }
  return ranks;
}

/// Puts this rank's states in the place of rank 0's. A rank that is new keeps those. With another number of ranks, the
/// rows of all `ReplayBuffer`s are dealt out anew.
inline void take_own_states(State& checkpoint, int rank, int ranks, const TensorTransform& fetch) {
  const State::List earlier = states_by_rank(checkpoint);
  if (earlier.empty()) return;
  State own = earlier[rank < std::ssize(earlier) ? static_cast<std::size_t>(rank) : 0];
  if (std::ssize(earlier) != ranks) deal_replay_rows(own, earlier, rank, ranks, fetch);
  if (own.is_none()) return;
  for (const auto& [key, state] : own.dict()) checkpoint[key] = state;
}

}  // namespace fulmen::detail
