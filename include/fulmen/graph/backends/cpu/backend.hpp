#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <tuple>

#include <fulmen/graph/backends/backend.hpp>
#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>

namespace fulmen::detail::graph::cpu {

/// A type's position among `Elements`, or `none`.
inline std::size_t element_of(c10::ScalarType type) {
  static constexpr auto types = []<class... T>(std::tuple<T...>) {
    return std::array{c10::CppTypeToScalarType<T>::value...};
  }(Elements{});
  const auto* const found = std::ranges::find(types, type);
  return found == types.end() ? none : static_cast<std::size_t>(found - types.begin());
}

/// All are null for a type that is none of `Elements`.
inline const ElementKernels& kernels_for(c10::ScalarType type) {
  static constexpr ElementKernels lacking;
  const std::size_t element = element_of(type);
  return element == none ? lacking : chosen_kernels()->by_element[element];
}

/// For a primitive that is a nest of loops.
inline TileKernel tile_kernel_of(const Node& node) {
  const ElementKernels& kernels = kernels_for(node.type());
  if (node.primitive != Primitive::copy) return kernels.tile(node.primitive);
  const std::size_t from = element_of(node.reads.front().type);
  return from == none ? nullptr : kernels.copy_from[from];
}

/// fulmen's own kernels. What they lack is left to LibTorch.
struct Cpu {
  static constexpr bool is_strided = true;
  static constexpr bool is_file = false;
  static constexpr bool is_exact = false;

  static bool takes_whole(const Node& /*call*/) { return false; }

  static bool supports(const Node& node, const Graph& graph) {
    const auto is_here = [&](const View& view) { return graph.values[view.value].device.is_cpu(); };
    if (!std::ranges::all_of(node.reads, is_here) || !std::ranges::all_of(node.writes, is_here)) return false;
    const ElementKernels& kernels = kernels_for(node.type());
    const auto place = static_cast<std::size_t>(node.primitive);
    return kernels.products[place] != nullptr || kernels.indexing[place] != nullptr ||
           kernels.squares[place] != nullptr || tile_kernel_of(node) != nullptr;
  }
};

static_assert(Backend<Cpu>);

}  // namespace fulmen::detail::graph::cpu
