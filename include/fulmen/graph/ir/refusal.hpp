#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace fulmen::detail::graph {

/// Why a step cannot be replayed, in the user's terms. It never leaves the engine.
class Unrecordable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn, gnu::noinline]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Unrecordable{fmt::format(format, std::forward<Args>(args)...)};
}

}  // namespace fulmen::detail::graph
