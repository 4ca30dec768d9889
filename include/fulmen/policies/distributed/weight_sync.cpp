#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/distributed/weight_sync.hpp>

namespace fulmen::detail {

std::vector<std::string> describe_tensors(const torch::nn::Module& module) {
  std::vector<std::string> lines;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& named : tensors) {
      if (named.value().defined())
        lines.push_back(fmt::format("'{}' [{}]", named.key(), fmt::join(named->sizes(), ", ")));
    }
  }
  return lines;
}

void require_same_tensors(const std::vector<std::string>& first, const std::vector<std::string>& second,
                          std::string_view owner, std::string_view first_name, std::string_view second_name) {
  if (first == second) return;
  const auto [left, right] = std::ranges::mismatch(first, second);
  misconfigured("[{}] {} has {} where {} has {}. Build the same module in both.", owner, first_name,
                left == first.end() ? "nothing" : *left, second_name, right == second.end() ? "nothing" : *right);
}

}  // namespace fulmen::detail
