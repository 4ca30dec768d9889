#pragma once

// Gives each value a region of memory, and lets regions that are never in use together share a slot of the arena. The
// plan holds for all sizes, since each slot is as large as its largest region is in the present step.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <fulmen/graph/backends/cpu/fusion.hpp>

namespace fulmen::detail::graph {

struct Region {
  enum class Home : std::uint8_t {
    unused,
    arena,     ///< A slot of the memory that all programs share.
    kept,      ///< Like the arena, but it lasts for the whole step.
    outside,   ///< The program does not compute it.
    library,   ///< One of LibTorch's operations returns it.
    gradient,  ///< It is handed out.
    device,    ///< The program's own, off the CPU.
  };

  Home home = Home::unused;
  std::size_t first_group = none;
  std::size_t last_group = 0;
  bool is_handed_out = false;  ///< It is read after the forward pass.
  std::size_t slot = none;     ///< In the arena.

  /// Whether it is made and used up within one group.
  [[nodiscard]] bool is_temporary() const { return home == Home::arena && first_group == last_group && !is_handed_out; }
};

/// A region has the number of the first value that lies in it.
class MemoryPlan {
 public:
  std::vector<std::size_t> region_of;  ///< By value.
  std::vector<Region> regions;
  std::size_t slots = 0;

  MemoryPlan(const Graph& graph, std::span<const cpu::Group> groups)
      : region_of{graph.memories()}, regions(graph.values.size()) {
    find_homes(graph, groups);
    overwrite_operands(graph, groups);
    assign_slots(graph, groups.size());
  }

 private:
  using Home = Region::Home;

  void find_homes(const Graph& graph, std::span<const cpu::Group> groups) {
    const auto use = [&](std::size_t value, std::size_t group) -> Region& {
      Region& region = regions[region_of[value]];
      const Value& first = graph.values[region_of[value]];
      if (region.home == Home::unused) region.home = first.device.is_cpu() ? Home::arena : Home::device;
      if (first.role != Value::Role::computed) region.home = Home::outside;
      region.first_group = std::min(region.first_group, group);
      region.last_group = std::max(region.last_group, group);
      return region;
    };
    std::size_t end_of_forward = 0;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (const Node& node : groups[i].nodes) {
        if (node.phase == Phase::forward) end_of_forward = i + 1;
        for (const View& view : node.reads) use(view.value, i);
        for (const View& view : node.writes) {
          Region& region = use(view.value, i);
          if (node.primitive == Primitive::call && region_of[view.value] == view.value) region.home = Home::library;
        }
      }
    }
    for (const View& view : graph.outputs) use(view.value, end_of_forward).is_handed_out = true;
    for (const View& view : graph.kept) use(view.value, end_of_forward).is_handed_out = true;
    for (const Gradient& gradient : graph.gradients) {
      Region& region = use(gradient.view.value, groups.size());
      if (region.home != Home::library) region.home = Home::gradient;
    }
  }

  /// An elementwise result takes the place of an operand that nothing needs afterwards.
  void overwrite_operands(const Graph& graph, std::span<const cpu::Group> groups) {
    for (std::size_t g = 0; g < groups.size(); ++g) {
      for (const Node& node : groups[g].nodes) {
        if (!is_elementwise(node.form())) continue;
        const View& out = node.writes.front();
        if (region_of[out.value] != out.value || regions[out.value].home != Home::arena) continue;
        const auto operand = std::ranges::find_if(
            node.reads, [&](const View& in) { return may_overwrite(graph, groups[g], g, node, in); });
        if (operand == node.reads.end()) continue;
        const std::size_t region = present_region_of(*operand);
        regions[region].last_group = regions[out.value].last_group;
        regions[region].is_handed_out = regions[out.value].is_handed_out;
        regions[out.value] = {};
        region_of[out.value] = region;
      }
    }
    for (std::size_t& region : region_of) region = region_of[region];
    for (const View& view : graph.kept) {
      if (Region& region = regions[region_of[view.value]]; region.home == Home::arena) region.home = Home::kept;
    }
  }

  /// A value that was written in place follows its first one, which may have moved.
  [[nodiscard]] std::size_t present_region_of(const View& view) const { return region_of[region_of[view.value]]; }

  [[nodiscard]] bool may_overwrite(const Graph& graph, const cpu::Group& group, std::size_t index, const Node& node,
                                   const View& in) const {
    const std::size_t region = present_region_of(in);
    const View& out = node.writes.front();
    if (regions[region].home != Home::arena || regions[region].last_group != index || regions[region].is_handed_out ||
        !graph.values[region].bytes.is_same(graph.values[out.value].bytes)) {
      return false;
    }
    const auto is_in_region = [&](const View& view) { return present_region_of(view) == region; };
    const auto lies_otherwise = [&](const View& view) {
      return is_in_region(view) &&
             (view.type != out.type || view.offset != 0 || view.sizes != out.sizes || !view.has_strides(out.strides));
    };
    // Fusion has made sure that earlier nodes read it row by row only if the group also writes it.
    const bool is_made_here = regions[region].first_group == index;
    return std::ranges::all_of(group.nodes, [&](const Node& other) {
      if (&other == &node) return std::ranges::none_of(node.reads, lies_otherwise);
      return (&other < &node && is_made_here) ||
             (std::ranges::none_of(other.reads, is_in_region) && std::ranges::none_of(other.writes, is_in_region));
    });
  }

  /// A region takes the slot of about its size that was freed last, which is the likeliest to be in the cache.
  void assign_slots(const Graph& graph, std::size_t groups) {
    std::vector<std::vector<std::size_t>> beginning(groups + 1);
    std::vector<std::vector<std::size_t>> ending(groups + 1);
    for (std::size_t i = 0; i < regions.size(); ++i) {
      if (regions[i].home != Home::arena) continue;
      beginning[regions[i].first_group].push_back(i);
      ending[regions[i].last_group].push_back(i);
    }
    std::array<std::vector<std::size_t>, 65> free_slots;
    const auto free_like = [&](std::size_t region) -> std::vector<std::size_t>& {
      return free_slots[std::bit_width(static_cast<std::uint64_t>(graph.values[region].bytes.value()))];
    };
    for (std::size_t group = 0; group <= groups; ++group) {
      for (const std::size_t region : beginning[group]) {
        std::vector<std::size_t>& free = free_like(region);
        if (free.empty()) free.push_back(slots++);
        regions[region].slot = free.back();
        free.pop_back();
      }
      for (const std::size_t region : ending[group]) free_like(region).push_back(regions[region].slot);
    }
  }
};

}  // namespace fulmen::detail::graph
