#pragma once

#include <algorithm>

#include <fulmen/graph/backends/backend.hpp>
#include <fulmen/graph/backends/c/elementwise.hpp>

namespace fulmen::detail::graph::c {

/// Plain loops in C99.
struct C {
  static constexpr bool is_strided = true;
  static constexpr bool is_file = true;
  static constexpr bool is_exact = false;

  static bool takes_whole(const Node& /*call*/) { return false; }

  static bool supports(const Node& node, const Graph& /*graph*/) {
    const auto is_known = [](const View& view) { return std::ranges::count(types, view.type, &Type::scalar) > 0; };
    if (!std::ranges::all_of(node.reads, is_known) || !std::ranges::all_of(node.writes, is_known)) return false;
    if (is_product(node.form())) return c10::isFloatingType(node.type());
    return is_elementwise(node.form()) ? !pattern_for(node.primitive, node.type()).empty()
                                       : node.form() != Form::squares;
  }
};

static_assert(Backend<C>);

}  // namespace fulmen::detail::graph::c
