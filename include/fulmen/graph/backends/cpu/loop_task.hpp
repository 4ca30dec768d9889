#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include <fulmen/graph/backends/cpu/backend.hpp>
#include <fulmen/graph/backends/cpu/threads.hpp>
#include <fulmen/graph/backends/runtime/memory.hpp>

namespace fulmen::detail::graph::cpu {

/// What a task is made with. `updates` has an entry for each gradient.
struct TaskContext {
  const Memory& memory;
  LateSizes& late;
  std::span<Update> updates;
};

inline std::vector<Loop> loops_of(std::span<const ScheduledNode> nodes, const TaskContext& context) {
  std::vector<Loop> loops(nodes.size());
  for (std::size_t n = 0; n < nodes.size(); ++n) {
    const ScheduledNode& node = nodes[n];
    const std::vector<View> operands = operands_of(node);
    Loop& loop = loops[n];
    loop.primitive = node.primitive;
    loop.kernel = tile_kernel_of(node);
    if (node.form() == Form::update) loop.update = &context.updates[node.gradient];
    if (sums_columns(node, node.axes)) loop.sum_blocks = kernels_for(node.type()).sum_blocks;
    loop.axes.resize(node.axes.size());
    loop.places.resize(operands.size());
    for (std::size_t a = 0; a < node.axes.size(); ++a) {
      context.late.bind(loop.axes[a].size, node.axes[a].size);
      for (std::size_t i = 0; i < operands.size(); ++i)
        context.late.bind(loop.axes[a].strides[i], node.axes[a].strides[i]);
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      context.memory.locate(loop.places[i], operands[i], context.late);
      loop.is_temporary[i] = context.memory.plan_of(operands[i].value).is_temporary();
    }
  }
  return loops;
}

/// Runs loops that share their rows, all of them on one chunk of rows and then all on the next.
class LoopTask {
 public:
  LoopTask(const Group& group, const TaskContext& context) : loops_{loops_of(group.nodes, context)} {
    context.late.bind(rows_, group.rows);
  }

  /// Chooses the size of a chunk.
  void prepare() {
    work_ = 0;
    bytes_of_sums_ = 0;
    Index widest = 1;
    Index together = 1;
    for (const Loop& loop : loops_) {
      widest = std::max(widest, loop.elements());
      work_ += loop.elements();
      if (loop.sum_blocks == nullptr) continue;
      together = std::max(together, rows_in_block / std::gcd(rows_in_block, loop.axes[0].size / rows_));
      bytes_of_sums_ += room_for_sums(loop);
    }
    const Index elements = loops_.size() == 1 ? 16 * chunk_elements : chunk_elements;
    chunk_rows_ = widest <= 2 * elements ? rows_ : round_up(divide_up(elements * rows_, widest), together);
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

  /// A column sum first writes a row of partial sums for each block of rows. This is their matrix.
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

  std::vector<Loop> loops_;
  Index rows_ = 1;
  Index chunk_rows_ = 1;
  Index work_ = 0;
  Index bytes_of_sums_ = 0;
};

}  // namespace fulmen::detail::graph::cpu
