#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/base/text.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph {

/// The names of a file's inputs or outputs: the given ones, or `input`, or `input_0`, `input_1` and so on.
inline std::vector<std::string> port_names(std::vector<std::string> given, std::string_view noun, std::size_t count) {
  if (!given.empty() && given.size() != count)
    refuse("it has {} {} tensors, but the options name {}", count, noun, given.size());
  while (given.size() < count)
    given.push_back(count == 1 ? std::string{noun} : fmt::format("{}_{}", noun, given.size()));
  return given;
}

inline void require_distinct(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
  std::set<std::string> seen;
  for (const std::vector<std::string>* names : {&inputs, &outputs}) {
    for (const std::string& name : *names) {
      if (name.empty() || !seen.insert(name).second)
        refuse("each input and output needs a name of its own, which '{}' is not", printable(name));
    }
  }
}

}  // namespace fulmen::detail::graph
