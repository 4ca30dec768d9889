#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/optim/detail/groups.hpp>

namespace fulmen::detail {

/// Deals parameters out whole, each group's largest first, to the rank that has least so far. Whether one is frozen
/// plays no part, so its state never has to move.
class ParameterOwners {
 public:
  explicit ParameterOwners(int ranks) : loads_(static_cast<std::size_t>(ranks)) {}

  int of(const at::Tensor& parameter, auto& optimizers) {
    if (!owners_.contains(parameter.unsafeGetTensorImpl())) {
      optimizers.for_each([&](const auto& optimizer, std::int64_t) {
        for (const auto& group : groups_of(optimizer))
          deal({std::begin(group_params(group)), std::end(group_params(group))});
      });
    }
    return owners_.at(parameter.unsafeGetTensorImpl()).second;
  }

 private:
  void deal(std::vector<at::Tensor> group);

  std::vector<std::int64_t> loads_;
  std::unordered_map<const void*, std::pair<at::Tensor, int>> owners_;  // the tensor keeps its address taken
};

}  // namespace fulmen::detail
