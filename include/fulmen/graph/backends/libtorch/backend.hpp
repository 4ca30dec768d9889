#pragma once

#include <fulmen/graph/backends/cpu/backend.hpp>

namespace fulmen::detail::graph::libtorch {

// [backend]
/// LibTorch's own kernels. It borrows the CPU's for the operations whose rules are `exact`, such as a copy or a sum of
/// two tensors, where LibTorch's fixed cost would exceed the work.
struct LibTorch {
  static constexpr bool is_strided = true;
  static constexpr bool is_file = false;
  static constexpr bool is_exact = true;

  static bool takes_whole(const Node& /*call*/) { return false; }
  static bool supports(const Node& node, const Graph& graph) {
    return node.primitive != Primitive::update && cpu::Cpu::supports(node, graph);
  }
};

static_assert(Backend<LibTorch>);
// [/backend]

}  // namespace fulmen::detail::graph::libtorch
