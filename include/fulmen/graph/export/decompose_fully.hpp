#pragma once

#include <fulmen/graph/backends/backend.hpp>

namespace fulmen::detail::graph {

/// Leaves only what the back end supports or takes whole, or refuses.
void decompose_fully(Graph& graph, const Target& target);

}  // namespace fulmen::detail::graph
