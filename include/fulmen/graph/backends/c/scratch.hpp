#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <unordered_map>

#include <fulmen/graph/backends/c/kernel.hpp>

namespace fulmen::detail::graph::c {

/// The struct of a file's scratch memory. It has an array for each type, in which a region takes the first gap that
/// fits.
class Scratch {
 public:
  /// Returns the region's place in its array.
  Index take(std::size_t region, c10::ScalarType type, Index count) {
    const auto [found, is_new] = taken_.try_emplace(region, type, 0);
    Index& first = found->second.second;
    if (found->second.first != type) refuse("it reads a tensor's bytes as another type");
    if (!is_new) return first;
    Array& array = arrays_[type];
    count = divide_up(count, lanes) * lanes;
    for (const auto& [start, end] : array.used) {
      if (first + count <= start) break;
      first = end;
    }
    array.length = std::max(array.length, array.used[first] = first + count);
    if (array.length * static_cast<Index>(c10::elementSize(type)) >= Index{1} << 31U)
      refuse("it needs over 2 GiB of scratch memory. Give it a smaller example");
    return first;
  }

  void release(std::size_t region) {
    if (const auto found = taken_.find(region); found != taken_.end())
      arrays_[found->second.first].used.erase(found->second.second);
  }

  [[nodiscard]] std::string declaration() const {
    std::string members;
    Index bytes = 0;
    for (const Type& type : types) {
      const auto array = arrays_.find(type.scalar);
      if (array == arrays_.end()) continue;
      members += fmt::format("  {} {}[{}];\n", type.stored, type.plural, array->second.length);
      bytes += array->second.length * static_cast<Index>(c10::elementSize(type.scalar));
    }
    if (members.empty()) members = "  uint8_t unused;\n", bytes = 1;
    return fmt::format(
        "/* All scratch memory: {} bytes. It need not be cleared. */\ntypedef struct $_work {{\n{}}} $_work;\n\n",
        bytes, members);
  }

 private:
  struct Array {
    std::map<Index, Index> used;  // from, to
    Index length = 0;
  };

  std::map<c10::ScalarType, Array> arrays_;
  std::unordered_map<std::size_t, std::pair<c10::ScalarType, Index>> taken_;
};

}  // namespace fulmen::detail::graph::c
