#pragma once

// From the views of a node to the loops that walk them.

#include <algorithm>
#include <cstddef>
#include <vector>

#include <fulmen/graph/backends/cpu/loop.hpp>
#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph::cpu {

using Axis = AxisOf<Size>;
using Axes = std::vector<Axis>;

inline bool is_loop(const Node& node) {
  const Form form = node.form();
  return form != Form::call && !is_product(form) && form != Form::squares && form != Form::indexing;
}

/// The tensors that a kernel walks: its result, then its operands.
inline std::vector<View> operands_of(const Node& node) {
  if (node.form() == Form::update) {
    const View& gradient = node.reads[0];
    return {gradient.restrided({gradient.numel()}, {0}), gradient.reshaped({gradient.numel()})};
  }
  std::vector<View> views = node.writes;
  views.insert(views.end(), node.reads.begin(), node.reads.end());
  return views;
}

/// Whether it sums all rows of a matrix, which it can do a few at a time.
inline bool sums_columns(const Node& node, const Axes& axes) {
  return node.primitive == Primitive::reduce_sum && axes.size() == 2 && axes[0].strides[0] == 0;
}

/// As few axes as possible, in the order of the memory that matters most.
inline Axes axes_of(const Node& node) {
  std::vector<View> views = operands_of(node);
  const View leader = views[node.form() == Form::reduction || node.form() == Form::update ? 1 : 0];
  for (View& view : views) view = view.expanded(leader.sizes);
  Axes axes;
  for (const std::size_t d : leader.order()) {
    if (leader.sizes[d] == 1) continue;
    Axis axis{leader.sizes[d]};
    bool continues = !axes.empty();
    for (std::size_t i = 0; i < views.size(); ++i) {
      axis.strides[i] = views[i].strides[d] * views[i].item_bytes();
      // Merging axes that only happen to continue each other would take a guard. Only a sum's bits depend on it.
      const Size end = axis.strides[i] * axis.size;
      continues = continues && (node.form() == Form::reduction ? axes.back().strides[i] == end
                                                               : axes.back().strides[i].is_same(end));
    }
    if (continues) {
      axes.back() = {axes.back().size * axis.size, axis.strides};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) {
    axes.emplace_back();
    for (std::size_t i = 0; i < views.size(); ++i) axes.back().strides[i] = views[i].item_bytes();
  }
  // The kernel itself must see the axis that is reduced, or the one along which a transposition reads.
  const auto belongs_in_tile = [&](const Axis& axis) {
    if (node.form() == Form::reduction) return axis.strides[0] == 0;
    return node.form() == Form::copy && axis.strides[1] == views[1].item_bytes() &&
           axes.back().strides[1] > views[1].item_bytes() && axis.size.value() >= 4;
  };
  if (const auto found = std::find_if(axes.begin(), axes.end() - 1, belongs_in_tile); found != axes.end() - 1)
    std::rotate(found, found + 1, axes.end() - 1);
  return axes;
}

}  // namespace fulmen::detail::graph::cpu
