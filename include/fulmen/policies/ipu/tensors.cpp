#include <vector>

#include <fmt/ranges.h>

#include <fulmen/policies/ipu/tensors.hpp>

namespace fulmen::detail::ipu {

std::string signature_of(const Tensors& tensors) {
  std::vector<std::string> parts;
  for (const at::Tensor& t : tensors)
    parts.push_back(fmt::format("{}{}", c10::toString(t.scalar_type()), t.sizes().vec()));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::int64_t bytes_of(const Tensors& tensors) {
  std::int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.numel() * tensor.element_size();
  return bytes;
}

}  // namespace fulmen::detail::ipu
