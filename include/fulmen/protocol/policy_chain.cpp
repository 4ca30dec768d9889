#include <algorithm>

#include <fmt/format.h>

#include <fulmen/protocol/policy_chain.hpp>

namespace fulmen::detail {

std::string numbered_name(std::span<const std::string_view> types, std::size_t index) {
  const std::string name = bare_name(types[index]);
  const auto earlier = std::ranges::count(types.first(index), name, bare_name);
  return earlier == 0 ? name : fmt::format("{}#{}", name, earlier);
}

}  // namespace fulmen::detail
