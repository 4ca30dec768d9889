#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include <fulmen/graph/ir/size.hpp>

namespace fulmen::detail::graph {

/// The numbers in a program that follow from symbols. One program serves all sizes by having these set anew.
class LateSizes {
 public:
  /// Sets `number` now, and at each `refresh` unless the size is a constant. The number must not move.
  void bind(Index& number, const Size& size) {
    number = size.value();
    if (size.is_constant()) return;
    const auto [found, is_new] = places_.try_emplace(size.text(), entries_.size());
    if (is_new) entries_.push_back({size, number, {}});
    entries_[found->second].numbers.push_back(&number);
    ++count_;
  }

  /// How many numbers may change.
  [[nodiscard]] std::size_t count() const { return count_; }

  /// Says whether any number has changed.
  bool refresh() {
    bool has_changed = false;
    for (Entry& entry : entries_) {
      const Index value = entry.size.value();
      if (value == entry.value) continue;
      entry.value = value;
      for (Index* number : entry.numbers) *number = value;
      has_changed = true;
    }
    return has_changed;
  }

 private:
  struct Entry {
    Size size;
    Index value;
    std::vector<Index*> numbers;
  };

  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> places_;
  std::size_t count_ = 0;
};

}  // namespace fulmen::detail::graph
