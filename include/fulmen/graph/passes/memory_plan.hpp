#pragma once

// Gives each value a region of memory, and lets regions that are never in use together share their bytes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <fulmen/graph/passes/fusion.hpp>

namespace fulmen::detail::graph {

struct Region {
  enum class Home : std::uint8_t {
    unused,
    arena,
    outside,   ///< An input or a constant.
    library,   ///< One of LibTorch's operations returns it.
    gradient,  ///< It is handed out.
    device,    ///< Allocated once, off the CPU.
  };

  Home home = Home::unused;
  std::size_t first_stage = none;
  std::size_t last_stage = 0;
  bool is_handed_out = false;  ///< After forward.
  Index offset = 0;            ///< In the arena.
};

/// A region has the number of the first value that lies in it.
class MemoryPlan {
 public:
  std::vector<std::size_t> region_of;  ///< By value.
  std::vector<Region> regions;
  Index arena_bytes = 0;

  MemoryPlan(Graph& graph, std::span<const Stage> stages)
      : region_of(graph.values.size()), regions(graph.values.size()) {
    for (std::size_t value = 0; value < region_of.size(); ++value) region_of[value] = graph.memory_of(value);
    find_homes(graph, stages);
    overwrite_operands(graph, stages);
    fill_arena(graph, stages.size());
  }

 private:
  using Home = Region::Home;

  void find_homes(Graph& graph, std::span<const Stage> stages) {
    const auto use = [&](std::size_t value, std::size_t stage) -> Region& {
      Region& region = regions[region_of[value]];
      const Value& first = graph.values[region_of[value]];
      if (region.home == Home::unused) region.home = first.device.is_cpu() ? Home::arena : Home::device;
      if (first.role == Value::Role::input || first.role == Value::Role::constant) region.home = Home::outside;
      region.first_stage = std::min(region.first_stage, stage);
      region.last_stage = std::max(region.last_stage, stage);
      return region;
    };
    std::size_t end_of_forward = 0;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      for (const Node& node : stages[i].nodes) {
        if (node.phase == Phase::forward) end_of_forward = i + 1;
        for (const View& view : node.reads) use(view.value, i);
        for (const View& view : node.writes) {
          Region& region = use(view.value, i);
          if (node.kind == Node::Kind::library && region_of[view.value] == view.value) region.home = Home::library;
        }
      }
    }
    for (const View& view : graph.outputs) use(view.value, end_of_forward).is_handed_out = true;
    for (const Effect& change : graph.changes) use(change.view.value, end_of_forward).is_handed_out = true;
    for (const Effect& gradient : graph.gradients) {
      Region& region = use(gradient.view.value, stages.size());
      if (region.home != Home::library) region.home = Home::gradient;
    }
  }

  /// An elementwise result takes the place of an operand that nothing needs afterwards.
  void overwrite_operands(const Graph& graph, std::span<const Stage> stages) {
    for (std::size_t s = 0; s < stages.size(); ++s) {
      for (const Node& node : stages[s].nodes) {
        if (node.kind != Node::Kind::map) continue;
        const View& out = node.writes.front();
        if (region_of[out.value] != out.value || regions[out.value].home != Home::arena) continue;
        const auto operand = std::ranges::find_if(
            node.reads, [&](const View& in) { return may_overwrite(graph, stages[s], s, node, in); });
        if (operand == node.reads.end()) continue;
        const std::size_t region = present_region_of(*operand);
        regions[region].last_stage = regions[out.value].last_stage;
        regions[region].is_handed_out = regions[out.value].is_handed_out;
        regions[out.value] = {};
        region_of[out.value] = region;
      }
    }
    for (std::size_t& region : region_of) region = region_of[region];
  }

  /// A value that was written in place follows its first one, which may have moved.
  [[nodiscard]] std::size_t present_region_of(const View& view) const { return region_of[region_of[view.value]]; }

  [[nodiscard]] bool may_overwrite(const Graph& graph, const Stage& stage, std::size_t index, const Node& node,
                                   const View& in) const {
    const std::size_t region = present_region_of(in);
    const View& out = node.writes.front();
    if (regions[region].home != Home::arena || regions[region].last_stage != index ||
        graph.values[region].bytes != graph.values[out.value].bytes || regions[region].is_handed_out) {
      return false;
    }
    const auto is_in_region = [&](const View& view) { return present_region_of(view) == region; };
    const auto lies_otherwise = [&](const View& view) {
      return is_in_region(view) && (view.offset != 0 || view.sizes != out.sizes || !view.has_strides(out.strides));
    };
    // Fusion has made sure that earlier nodes read it row by row only if the stage also writes it.
    const bool made_here = regions[region].first_stage == index;
    return std::ranges::all_of(stage.nodes, [&](const Node& other) {
      if (&other == &node) return std::ranges::none_of(node.reads, lies_otherwise);
      return (&other < &node && made_here) ||
             (std::ranges::none_of(other.reads, is_in_region) && std::ranges::none_of(other.writes, is_in_region));
    });
  }

  /// The lowest gap that fits, so that memory which was used last is used again.
  void fill_arena(const Graph& graph, std::size_t stages) {
    constexpr Index cache_line = 64;
    std::vector<std::vector<std::size_t>> beginning(stages + 1);
    for (std::size_t i = 0; i < regions.size(); ++i) {
      if (regions[i].home == Home::arena) beginning[regions[i].first_stage].push_back(i);
    }
    const auto size_of = [&](std::size_t region) { return round_up(graph.values[region].bytes + 1, cache_line); };
    std::map<Index, std::size_t> in_use;
    for (std::size_t stage = 0; stage <= stages; ++stage) {
      std::erase_if(in_use, [&](const auto& entry) { return regions[entry.second].last_stage < stage; });
      for (const std::size_t region : beginning[stage]) {
        Index offset = 0;
        for (const auto& [start, other] : in_use) {
          if (offset + size_of(region) <= start) break;
          offset = start + size_of(other);
        }
        in_use[regions[region].offset = offset] = region;
        arena_bytes = std::max(arena_bytes, offset + size_of(region));
      }
    }
  }
};

}  // namespace fulmen::detail::graph
