#pragma once

#include <array>
#include <cstddef>
#include <tuple>

#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/declared.hpp>

namespace fulmen::detail {

/// The first of the layers from index `from` on that declares the call, or their number if none does.
template <class Call, class... Layers>
constexpr std::size_t next_layer(std::size_t from) {
  constexpr std::array<bool, sizeof...(Layers)> declared{is_overridden_v<Call, Layers>...};
  while (from < declared.size() && !declared.at(from)) ++from;
  return from;
}

/// Gives a call to the first layer that declares it, with a `next` that leads on to the layers behind it and at last
/// to `fallback`. `enter(layer, args..., next)` makes the call itself.
template <class Call, std::size_t from = 0, class... Layers, class Enter, class Fallback, class... Args>
auto call_chain(const std::tuple<Layers&...>& layers, Enter& enter, Fallback& fallback, Args&... args) {
  constexpr std::size_t layer = next_layer<Call, Layers...>(from);
  if constexpr (layer == sizeof...(Layers)) {
    return fallback(args...);
  } else {
    auto next = [&](auto&&... passed) {
      static_assert(sizeof...(passed) == sizeof...(Args),
                    "fulmen: give next the arguments that stand between the run and next, as in next(module, batch).");
      return call_chain<Call, layer + 1>(layers, enter, fallback, passed...);
    };
    return enter(std::get<layer>(layers), args..., next);
  }
}

}  // namespace fulmen::detail
