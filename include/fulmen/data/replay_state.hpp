#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/state.hpp>

// Finds the states of `ReplayBuffer`s within a checkpoint's states, where a module or a callback may have put them.

namespace fulmen::detail {

inline bool is_replay_state(const State& state) {
  return have_same_keys(state, State{{"seed", 0}, {"draws", 0}, {"rows", 0}});
}

/// Calls `change(buffer, twins)` for each buffer's state within `state`. `twins` are the states at the same place in
/// `others`.
template <class Change>
void for_each_replay_state(State& state, const State::List& others, const Change& change) {
  const auto descend = [&](const State& step, const auto& place_within) {
    State::List twins;
    for (const State& other : others) {
      if (const State* twin = place_within(other)) twins.push_back(*twin);
    }
    for_each_replay_state(place_in(state, State::List(1, step)), twins, change);
  };
  if (is_replay_state(state)) {
    State::List twins = others;
    std::erase_if(twins, [](const State& twin) { return !is_replay_state(twin); });
    if (!twins.empty()) change(state, twins);
  } else if (state.is<State::Dict>()) {
    for (const auto& entry : state.dict())
      descend(entry.first, [&](const State& other) { return other.find(entry.first); });
  } else if (state.is<State::List>()) {
    for (std::size_t i = 0; i < state.list().size(); ++i) {
      descend(i, [&](const State& other) {
        return other.is<State::List>() && i < other.list().size() ? &other.list()[i] : nullptr;
      });
    }
  }
}

/// The state, with the buffers of `live` in place of its own.
inline State with_live_buffers(State state, const State& live) {
  for_each_replay_state(state, State::List(1, live), [](State& own, const State::List& twins) { own = twins.front(); });
  return state;
}

/// The tensors of each of these buffers that has rows.
inline std::vector<std::vector<at::Tensor>> columns_of(const State::List& buffers) {
  std::vector<std::vector<at::Tensor>> all;
  for (const State& buffer : buffers) {
    std::vector<at::Tensor> columns;
    transform_tensors(buffer.at("rows"), [&](const at::Tensor& each) { return columns.emplace_back(each); });
    if (columns.empty()) continue;
    const auto fits = [&](const at::Tensor& each) { return each.dim() > 0 && each.size(0) == columns[0].size(0); };
    if (!std::ranges::all_of(columns, fits) || (!all.empty() && columns.size() != all.front().size()))
      throw StateError{"the ranks' ReplayBuffers hold rows of different forms"};
    all.push_back(std::move(columns));
  }
  return all;
}

/// Gives each buffer within `state` this rank's share of the rows that the `earlier` ranks had, oldest first. `fetch`
/// reads one of their tensors at a time.
inline void deal_replay_rows(State& state, const State::List& earlier, int rank, int ranks,
                             const TensorTransform& fetch) {
  for_each_replay_state(state, earlier, [&](State& buffer, const State::List& twins) {
    const auto sources = columns_of(twins);
    const auto is_first = [&](const auto& columns) { return columns[0].is_same(sources[0][0]); };
    if (sources.empty() || (sources.size() == twins.size() && std::ranges::all_of(sources, is_first)))
      return;  // all had the same
    std::vector<at::Tensor> picks;
    std::vector<double> ages;
    for (std::int64_t dealt = 0; const auto& columns : sources) {
      const std::int64_t count = columns[0].size(0);
      std::vector<std::int64_t> rows;
      for (std::int64_t row = 0; row < count; ++row) {
        if (dealt++ % ranks != rank) continue;
        rows.push_back(row);
        ages.push_back(static_cast<double>(row + 1) / static_cast<double>(count));
      }
      picks.push_back(at::tensor(rows, at::kLong));
    }
    const at::Tensor order = at::tensor(ages, at::kDouble).argsort(/*stable=*/true, 0, false);
    const State& form = std::ranges::find_if(twins, [](const State& twin) {
                          return !columns_of(State::List(1, twin)).empty();
                        })->at("rows");
    std::size_t column = 0;
    buffer["rows"] = transform_tensors(form, [&](const at::Tensor& /*of_the_first*/) {
      std::vector<at::Tensor> parts;
      parts.reserve(sources.size());
      for (const auto& columns : sources) parts.push_back(fetch(columns[column]).index_select(0, picks[parts.size()]));
      ++column;
      return at::cat(parts).index_select(0, order);
    });
    buffer["seed"] = mix_seed(buffer.at("seed").as<std::uint64_t>(), static_cast<std::uint64_t>(rank));
  });
}

}  // namespace fulmen::detail
