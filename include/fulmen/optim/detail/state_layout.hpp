#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <fmt/format.h>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/tensor/state.hpp>

// PyTorch's layout of optimizer state: {"state": {"0": {...}}, "param_groups": [{"lr": ..., "params": [0]}]}.

namespace fulmen::detail {

/// Builds an optimizer's state, group by group.
class OptimizerStateBuilder {
 public:
  /// Adds the next parameter of the open group. `entry` is nothing if it was never updated.
  void add_parameter(State entry);

  void close_group(State options);

  [[nodiscard]] State finish(std::string_view kind) &&;

 private:
  State::Dict entries_;
  State::List groups_;
  State::List indices_;
  std::int64_t next_index_ = 0;
};

/// One group of a saved state. It points into that state.
struct SavedGroup {
  const State* options = nullptr;
  std::vector<const State*> entries;  ///< One per parameter, null for those never updated.
};

void check_optimizer_kind(const State& state, std::string_view kind);

std::unordered_map<std::string, const State*> entries_by_index(const State& entries);

std::vector<SavedGroup> split_saved_groups(const State& state);

/// The groups of `state`, which must be of this kind and have as many groups and parameters as `groups`.
template <class Groups>
std::vector<SavedGroup> matching_saved_groups(const State& state, std::string_view kind, const Groups& groups) {
  check_optimizer_kind(state, kind);
  std::vector<SavedGroup> saved = split_saved_groups(state);
  if (saved.size() != std::size(groups)) {
    throw StateError{fmt::format("[{}] the state has {} parameter groups, the optimizer has {}.", kind, saved.size(),
                                 std::size(groups))};
  }
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (const std::size_t held = group_params(groups[i]).size(); saved[i].entries.size() != held) {
      throw StateError{fmt::format("[{}] group {} has {} parameters in the state and {} in the optimizer.", kind, i,
                                   saved[i].entries.size(), held)};
    }
  }
  return saved;
}

}  // namespace fulmen::detail
