#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>

#include <fulmen/graph/backends/cpu/loop.hpp>
#include <fulmen/graph/backends/cpu/threads.hpp>

namespace fulmen::detail::graph::cpu {

/// Runs loops that share their rows, all of them on one chunk of rows and then all on the next.
class Chunks {
 public:
  Chunks(std::span<const Loop> loops, Index rows) : loops_{loops}, rows_{rows} {
    Index widest = 1;
    Index together = 1;
    for (const Loop& loop : loops) {
      widest = std::max(widest, loop.elements());
      work_ += loop.elements();
      if (loop.sum_blocks == nullptr) continue;
      together = std::max(together, rows_in_block / std::gcd(rows_in_block, loop.axes[0].size / rows));
      bytes_of_sums_ += room_for_sums(loop);
    }
    const Index elements = loops.size() == 1 ? 16 * chunk_elements : chunk_elements;
    chunk_rows_ = widest <= 2 * elements ? rows : round_up(divide_up(elements * rows, widest), together);
    if (chunk_rows_ > 16) chunk_rows_ = round_up(chunk_rows_, 16);  // whole vectors, if a row is one element
  }

  void run(Addresses addresses) const {
    if (chunk_rows_ >= rows_ && bytes_of_sums_ == 0) {
      for (const Loop& loop : loops_) loop.run(loop.tile_at(addresses, 0, 0), loop.axes.front().size);
      return;
    }
    std::byte* sums = scratch_of_this_thread(bytes_of_sums_);
    in_parallel(divide_up(rows_, chunk_rows_), threads_for(work_), [&](Index first, Index end) {
      for (Index chunk = first; chunk < end; ++chunk)
        run_chunk(addresses, chunk * chunk_rows_, first * chunk_rows_, sums);
    });
    for (const Loop& loop : loops_) {
      if (loop.sum_blocks == nullptr) continue;
      Tile tile = loop.tile_at(addresses, 0, 0);
      tile.operands[1] = blocks_in(sums, loop);
      loop.run(tile, divide_up(loop.axes[0].size, rows_in_block));
      sums += room_for_sums(loop);
    }
  }

 private:
  static constexpr Index chunk_elements = 2048;  // a few operands of this size fit the first cache

  static Strided blocks_in(std::byte* sums, const Loop& loop) {
    return {sums, loop.axes[1].size * loop.axes[1].strides[1], loop.axes[1].strides[1]};
  }
  static Index room_for_sums(const Loop& loop) {
    return round_up(divide_up(loop.axes[0].size, rows_in_block) * blocks_in(nullptr, loop).row, 64);
  }

  void run_chunk(Addresses addresses, Index row, Index home, std::byte* sums) const {
    const Index rows = std::min(chunk_rows_, rows_ - row);
    for (const Loop& loop : loops_) {
      const Index turns = loop.axes.front().size == rows_ ? 1 : loop.axes.front().size / rows_;
      Tile tile = loop.tile_at(addresses, row * turns, home * turns);
      if (loop.sum_blocks == nullptr) {
        loop.run(tile, rows * turns);
        continue;
      }
      tile.rows = rows * turns;
      tile.columns = loop.axes[1].size;
      tile.operands[0] = blocks_in(sums, loop);
      tile.operands[0].data += row * turns / rows_in_block * tile.operands[0].row;
      loop.sum_blocks(tile);
      sums += room_for_sums(loop);
    }
  }

  std::span<const Loop> loops_;
  Index rows_;
  Index chunk_rows_ = 1;
  Index work_ = 0;
  Index bytes_of_sums_ = 0;
};

}  // namespace fulmen::detail::graph::cpu
