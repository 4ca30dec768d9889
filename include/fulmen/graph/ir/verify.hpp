#pragma once

// The rules of the IR. The kernels rely on them and check nothing but indices, so each graph is verified before it
// runs. Where sizes are symbols, verifying leaves the guards under which the rules hold.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <fulmen/graph/ir/print.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph {

inline bool broadcasts_to(const Sizes& from, const Sizes& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](const Size& a, const Size& b) { return a == 1 || a == b; });
}

inline bool fits_product(const View& a, const View& b, const View& out) {
  const std::size_t dims = out.dim();
  return dims >= 2 && dims <= 4 && a.dim() == dims && b.dim() == dims &&
         std::equal(out.sizes.begin(), out.sizes.end() - 1, a.sizes.begin()) &&
         std::equal(out.sizes.begin(), out.sizes.end() - 2, b.sizes.begin()) && a.sizes.back() == b.sizes[dims - 2] &&
         b.sizes.back() == out.sizes.back();
}

inline bool fits_windows(const Node& node) {
  const View& a = node.reads[0];
  const View& b = node.reads[1];
  const View& out = node.writes[0];
  const bool by_channel = node.primitive == Primitive::window_channels;
  if (b.dim() != 2 || !out.is_contiguous() || node.row_dims >= a.dim()) return false;
  if (by_channel && (a.sizes.back() != b.sizes[1] || a.strides.back() != 1)) return false;
  return out.sizes == Sizes{a.sizes.product(0, node.row_dims), b.sizes[1]} &&
         b.sizes[0] == a.sizes.product(node.row_dims, a.dim() - (by_channel ? 1 : 0));
}

inline bool fits_squares(Primitive primitive, const View& in, const View& out) {
  const auto has_side = [](const View& view, Index side) {
    return view.dim() == 6 && view.sizes[0] == side && view.sizes[1] == side && view.strides[5] == 1;
  };
  return has_side(in, primitive == Primitive::winograd_filter ? 3 : 5) &&
         has_side(out, primitive == Primitive::winograd_output ? 3 : 5) &&
         std::equal(in.sizes.begin() + 2, in.sizes.end(), out.sizes.begin() + 2);
}

inline bool fits_indexing(Primitive primitive, const View& values, const View& indices, const View& out) {
  const bool by_rows = primitive == Primitive::gather_rows || primitive == Primitive::scatter_add_rows;
  const auto has_dims = [](const View& view, std::size_t dims) { return view.dim() == dims && view.is_contiguous(); };
  if (!has_dims(values, by_rows ? 3 : 2) || !has_dims(out, values.dim()) || !has_dims(indices, 2) ||
      indices.type != c10::kLong || values.sizes[0] != out.sizes[0]) {
    return false;
  }
  const bool gathers = primitive == Primitive::gather_rows || primitive == Primitive::gather_columns;
  const Sizes& picked = (gathers ? out : values).sizes;
  return by_rows ? indices.sizes == Sizes{picked[1], 1} && values.sizes[2] == out.sizes[2] : indices.sizes == picked;
}

/// Whether a primitive's operands and result are as its form says.
inline bool fits_form(const Node& node) {
  const Form form = node.form();
  if (form == Form::call) return node.invocation.has_value();
  if (node.reads.size() != info_of(node.primitive).operands || node.writes.size() != (form == Form::update ? 0 : 1))
    return false;
  const std::span<const View> in = node.reads;
  if (form == Form::update) return in[0].type == in[1].type && in[0].sizes == in[1].sizes && in[0].is_dense();
  const View& out = node.writes.front();
  const auto all_have = [](std::span<const View> views, c10::ScalarType type) {
    return std::ranges::all_of(views, [&](const View& view) { return view.type == type; });
  };
  const auto all_broadcast = [&] {
    return std::ranges::all_of(in, [&](const View& view) { return broadcasts_to(view.sizes, out.sizes); });
  };
  switch (form) {
    case Form::arithmetic:
      return all_have(in, out.type) && all_broadcast();
    case Form::comparison:
      return out.type == c10::kBool && all_have(in, in[0].type) && all_broadcast();
    case Form::selection:
      return in[0].type == c10::kBool && all_have(in.subspan(1), out.type) && all_broadcast();
    case Form::copy:
      return all_broadcast();
    case Form::iota:
      return out.dim() == 1 && out.is_contiguous();
    case Form::reduction:
      return all_have(in, out.type) && out.dim() == in[0].dim() && broadcasts_to(out.sizes, in[0].sizes);
    case Form::product:
      return all_have(in, out.type) && fits_product(in[0], in[1], out);
    case Form::windows:
      return all_have(in, out.type) && fits_windows(node);
    case Form::squares:
      return all_have(in, out.type) && fits_squares(node.primitive, in[0], out);
    default:
      return in[0].type == out.type && fits_indexing(node.primitive, in[0], in[1], out);
  }
}

/// Refuses a graph that breaks a rule, and shows where.
inline void verify(const Graph& graph) {
  std::vector<bool> is_made(graph.values.size());
  std::vector<bool> is_overwritten(graph.values.size());
  for (std::size_t i = 0; i < graph.values.size(); ++i)
    is_made[i] = graph.values[i].role != Value::Role::computed || graph.values[i].is_uninitialized;
  const auto problem_with = [&](const View& view) -> const char* {
    if (view.value >= graph.values.size() || !is_made[view.value]) return "uses a value that nothing has made";
    if (is_overwritten[view.value]) return "uses a value that has been overwritten";
    const Value& value = graph.values[view.value];
    return value.is_data_dependent || view.end() <= value.bytes ? nullptr : "reaches beyond its value";
  };
  Phase phase = Phase::forward;
  for (const Node& node : graph.nodes) {
    const auto reject_if = [&](const char* problem) {
      if (problem != nullptr) refuse("fulmen has built a faulty graph, in which `{}` {}", text_of(node), problem);
    };
    reject_if(std::exchange(phase, node.phase) > node.phase ? "comes after backward has begun" : nullptr);
    reject_if(fits_form(node) ? nullptr : "has operands that do not fit");
    for (const View& view : node.reads) reject_if(problem_with(view));
    for (const View& view : node.writes) {
      reject_if(is_made.at(view.value) ? "makes a value that is there already" : nullptr);
      is_made[view.value] = true;
      reject_if(problem_with(view));
      if (const std::size_t previous = graph.values[view.value].previous; previous != none)
        is_overwritten[previous] = true;
    }
  }
  for_each_result(graph, [&](const View& view) {
    if (const char* problem = problem_with(view))
      refuse("fulmen has built a faulty graph, in which the result `{}` {}", text_of(view), problem);
  });
}

}  // namespace fulmen::detail::graph
