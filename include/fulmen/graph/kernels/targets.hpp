#pragma once

#include <vector>

#include <fulmen/graph/kernels/tile.hpp>

namespace fulmen::detail::graph {

/// The kernels that this processor can run, the fastest last.
std::vector<const Kernels*> supported_kernels();

/// Those that new programs get. Tests change it.
const Kernels*& chosen_kernels();

}  // namespace fulmen::detail::graph
