#pragma once

#include <concepts>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

/// Says what it can compute. The rules in `ops/` then rewrite a graph for it, and it turns that graph into something
/// that runs, or into a file. An operation that it neither takes whole nor has all primitives for stays a `call`.
template <class T>
concept Backend = requires(const Node& node, const Graph& graph) {
  { T::takes_whole(node) } -> std::same_as<bool>;      // one of LibTorch's operations, in place of its primitives
  { T::supports(node, graph) } -> std::same_as<bool>;  // a primitive, with these operands
  { T::is_strided } -> std::convertible_to<bool>;      // it reads memory, and wants each operand's rows dense
  { T::is_file } -> std::convertible_to<bool>;         // it can leave nothing to LibTorch
  { T::is_exact } -> std::convertible_to<bool>;        // it gives LibTorch's bits
};

/// What a back end says, for the code that is compiled once for all.
struct Target {
  bool (*takes_whole)(const Node&);
  bool (*supports)(const Node&, const Graph&);
  bool is_strided;
  bool is_file;
  bool is_exact;
};

template <Backend T>
inline constexpr Target target_of{T::takes_whole, T::supports, T::is_strided, T::is_file, T::is_exact};

}  // namespace fulmen::detail::graph
