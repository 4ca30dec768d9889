#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>

namespace fulmen {

/// Names one pass over a loader's data. The same pass always gives the same batches.
struct Pass {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count epoch = 0;                      ///< Chooses the shuffled order.
  Count first_batch = 0;                ///< Leaves out the batches before this one.
  bool pad = false;                     ///< Repeats the first rows until every rank has equally many.
  Count rank = 0;                       ///< This rank takes rows `rank`, `rank + world_size`, ...
  Count rows_per_turn = 1;              ///< The consecutive rows that each rank takes in its turn.
  std::optional<std::uint64_t> seed{};  ///< Replaces the loader's own seed.
  Count skipped_rows = 0;               ///< Leaves out so many of the epoch's first rows, before the rest is divided.
  Count world_size = 1;                 ///< The number of ranks that share the rows.
};

/// A source that can produce any pass on demand. That lets the trainer reshuffle it, shard it and resume it exactly.
template <class T>
concept SeekableSource = requires(const T& source, const Pass& pass) {
  source.batches(pass).begin();
  { source.seed() } -> std::convertible_to<std::uint64_t>;
};

}  // namespace fulmen
