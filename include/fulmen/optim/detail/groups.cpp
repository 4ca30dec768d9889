#include <fulmen/base/errors.hpp>
#include <fulmen/optim/detail/groups.hpp>

namespace fulmen::detail {

std::int64_t element_count(const std::vector<at::Tensor>& parameters) {
  std::int64_t count = 0;
  for (const at::Tensor& parameter : parameters) count += parameter.numel();
  return count;
}

std::vector<at::Tensor> GroupMembership::claim(std::string_view owner, const std::vector<at::Tensor>& tensors,
                                               std::size_t group) {
  std::vector<at::Tensor> distinct;
  for (const at::Tensor& tensor : tensors) {
    const auto [entry, is_new] = group_of_.emplace(tensor.unsafeGetTensorImpl(), group);
    if (is_new) distinct.push_back(tensor);
    if (entry->second != group) {
      misconfigured("[{}] parameter groups {} and {} share a tensor. Put it in one of them only.", owner, entry->second,
                    group);
    }
  }
  return distinct;
}

}  // namespace fulmen::detail
