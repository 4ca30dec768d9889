#include <algorithm>
#include <functional>

#include <fulmen/policies/distributed/parameter_owners.hpp>

namespace fulmen::detail {

void ParameterOwners::deal(std::vector<at::Tensor> group) {
  std::ranges::stable_sort(group, std::greater{}, [](const at::Tensor& each) { return each.numel(); });
  for (const at::Tensor& parameter : group) {
    const auto least = std::ranges::min_element(loads_);
    const std::pair entry{parameter, static_cast<int>(least - loads_.begin())};
    if (owners_.emplace(parameter.unsafeGetTensorImpl(), entry).second) *least += parameter.numel();
  }
}

}  // namespace fulmen::detail
