#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>
#include <c10/util/hash.h>

#include <fulmen/graph/backends/backend.hpp>

namespace fulmen::detail::graph {

/// Appends values and nodes to a graph, just as it is given them. For a back end that reads memory, it makes no
/// constant and computes no result twice.
class NodeWriter {
 public:
  NodeWriter(Graph& graph, const Target& target) : graph{graph}, target{target}, is_overwritten_(graph.values.size()) {
    for (const Value& value : graph.values) {
      if (value.previous != none) is_overwritten_[value.previous] = true;
    }
  }

  Graph& graph;
  const Target& target;
  const Node* source = nullptr;  ///< The operation that is being replaced.
  bool has_failed = false;       ///< The back end lacks a primitive that was asked for.

  /// Whether no node overwrites a value in place.
  [[nodiscard]] bool is_stable(std::size_t value) const {
    return value >= is_overwritten_.size() || !is_overwritten_[value];
  }

  View constant(const at::Tensor& contents) {
    const auto bytes = static_cast<Index>(contents.nbytes());
    return View::of(contents, graph.add({.role = Value::Role::constant, .bytes = bytes, .contents = contents}));
  }

  /// A constant of one element. With a `link` it follows one of the step's numbers.
  [[gnu::noinline]] View number(const c10::Scalar& value, c10::ScalarType type, std::optional<Link> link = {}) {
    const auto make = [&] {
      // A cast makes infinity of a number that is too large, where `scalar_tensor` would throw.
      return constant(at::scalar_tensor(value, value.isFloatingPoint() ? at::kDouble : at::kLong).to(type));
    };
    if (link || !target.is_strided) {
      View own = make();
      graph.values[own.value].link = link;
      return own;
    }
    const bool is_real = c10::isFloatingType(type) || value.isFloatingPoint();
    View& known = numbers_[{type, is_real, is_real ? std::bit_cast<Index>(value.toDouble()) : value.toLong()}];
    return known.defined() ? known : known = make();
  }

  /// A constant of one element that holds a size.
  [[gnu::noinline]] View count(const Size& size, c10::ScalarType type) {
    if (size.is_constant()) return number(size.value(), type);
    View& known = counts_[{type, size.text()}];
    if (known.defined()) return known;
    known = constant(at::scalar_tensor(size.value(), type));
    graph.values[known.value].count = size;
    return known;
  }

  /// A new value. Its dimensions lie in the order of those of `like`.
  [[gnu::noinline]] View fresh(const Sizes& sizes, c10::ScalarType type, const View* like = nullptr) {
    const bool follows = like != nullptr && target.is_strided;
    View view{none, type, sizes, follows ? dense_strides(sizes, like->order()) : row_major_strides(sizes)};
    view.value = graph.add({.bytes = view.numel() * view.item_bytes()});
    return view;
  }

  [[gnu::noinline]] View fresh(const Sizes& sizes, c10::ScalarType type, const DimOrder& order) {
    View view = fresh(sizes, type);
    view.strides = dense_strides(sizes, order);
    return view;
  }

  [[nodiscard]] bool supports(Primitive primitive, const std::vector<View>& operands) const {
    return target.supports({.primitive = primitive, .reads = operands, .writes = {operands.back()}}, graph);
  }

  /// Adds a primitive whose result the caller has laid out.
  void compute(Primitive primitive, const View& out, std::vector<View> operands) {
    add(primitive, out, std::move(operands));
  }

  /// A new value in the memory of another, for a write in place.
  std::size_t successor(std::size_t value) {
    return graph.add({.bytes = graph.values[value].bytes, .previous = value});
  }

 protected:
  /// Adds a primitive, unless an earlier node has computed the same. Returns the result.
  [[gnu::noinline]] View once(Primitive primitive, const View& out, std::vector<View> operands) {
    auto key = static_cast<std::size_t>(primitive);
    for (const View& operand : operands)
      key = c10::hash_combine(key, c10::get_hash(operand.value, operand.offset.text()));
    for (const std::size_t index : made_[key]) {
      const Node& node = graph.nodes[index];
      const View& known = node.writes.front();
      if (node.primitive == primitive && known.type == out.type && is_stable(known.value) &&
          std::ranges::equal(node.reads, operands, &View::shows_same) && known.sizes == out.sizes &&
          known.has_strides(out.strides)) {
        return known;
      }
    }
    add(primitive, out, std::move(operands));
    if (target.is_strided && !has_failed) made_[key].push_back(graph.nodes.size() - 1);
    return out;
  }

  [[gnu::noinline]] Node& add(Primitive primitive, const View& out, std::vector<View> operands) {
    Node& node = graph.nodes.emplace_back(Node{.primitive = primitive,
                                               .phase = source->phase,
                                               .name = source->name,
                                               .origin = source->origin,
                                               .reads = std::move(operands),
                                               .writes = {out}});
    has_failed = has_failed || !target.supports(node, graph);
    return node;
  }

 private:
  std::vector<bool> is_overwritten_;  // by value
  std::map<std::tuple<c10::ScalarType, bool, Index>, View> numbers_;
  std::map<std::pair<c10::ScalarType, std::string>, View> counts_;
  std::unordered_map<std::size_t, std::vector<std::size_t>> made_;  // nodes, by a hash of what they compute
};

}  // namespace fulmen::detail::graph
