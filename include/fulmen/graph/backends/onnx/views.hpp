#pragma once

// ONNX has no memory and no strides. This turns each way of reading a value into operators.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <fulmen/graph/backends/onnx/draft.hpp>
#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph::onnx {

/// What each of a graph's values is in a draft.
class Values {
 public:
  /// `numbers` has the formulas of the step's numbers that vary.
  Values(const Graph& graph, Draft& draft, std::span<const std::optional<Size>> numbers)
      : graph_{graph}, draft_{draft}, numbers_{numbers}, entries_(graph.values.size()) {}

  /// Makes a value a constant, whose contents lie at `data`.
  void fix(std::size_t value, const void* data) { entries_[value].data = data; }
  /// Notes that `wire` holds a view's elements. The rest of its value stays as in the previous value.
  void write(const View& view, const Wire& wire) { entries_[view.value].written = {view, wire}; }

  Wire read(const View& view) {  // NOLINT(misc-no-recursion)
    Entry& entry = entries_[view.value];
    if (view.is_empty()) refuse("{} works on an empty tensor", draft_.origin);
    const auto known =
        std::ranges::find_if(entry.reads, [&](const ViewWire& each) { return are_same(each.view, view); });
    if (known != entry.reads.end()) return known->wire;
    const Wire wire = entry.data != nullptr ? constant(view, entry.data) : computed(view, entry);
    entry.reads.push_back({view, wire});
    return wire;
  }

  /// A number that follows from one of the step's.
  Wire linked(const Link& link, c10::ScalarType type) {
    const Wire given = draft_.number(*numbers_[link.number]).cast(c10::kDouble);
    return ((given * given.number(link.sign) / given.number(link.divisor)) + link.shift).cast(type);
  }

 private:
  struct ViewWire {
    View view;
    Wire wire;
  };
  struct Entry {
    const void* data = nullptr;
    std::optional<ViewWire> written;
    std::vector<ViewWire> reads;
  };

  static bool are_same(const View& a, const View& b) {
    if (a.type != b.type || !a.sizes.are_same(b.sizes) || !a.offset.is_same(b.offset)) return false;
    for (std::size_t d = 0; d < a.dim(); ++d) {
      if (!a.sizes[d].is_same(1) && !a.strides[d].is_same(b.strides[d])) return false;
    }
    return true;
  }

  /// The dimensions along which a view moves, from the largest stride to the smallest.
  static DimOrder moving_dims(const View& view) {
    DimOrder dims;
    for (std::size_t d = 0; d < view.dim(); ++d) {
      if (view.sizes[d] != 1 && !view.strides[d].is_same(0)) dims.push_back(d);
    }
    std::ranges::stable_sort(dims, std::greater{}, [&](std::size_t d) { return view.strides[d].value(); });
    return dims;
  }

  /// The view with its broadcasts undone.
  static View compact(View view) {
    for (std::size_t d = 0; d < view.dim(); ++d) view.sizes[d] = view.strides[d].is_same(0) ? 1 : view.sizes[d];
    return view;
  }

  static Wire broadcast(const Wire& wire, const Sizes& from, const View& to) {
    return from.are_same(to.sizes) ? wire : wire.expanded(to.sizes);
  }

  static Wire reshaped(const Wire& wire, const Sizes& from, const Sizes& to) {
    return from.are_same(to) ? wire : wire.reshaped(to);
  }

  /// All of a view's value, as one row.
  [[nodiscard]] View flat(const View& view) const {
    return {view.value, view.type, {graph_.values[view.value].bytes / view.item_bytes()}, {1}};
  }

  Wire constant(const View& view, const void* data) {  // NOLINT(misc-no-recursion)
    const Value& value = graph_.values[view.value];
    if (value.count) return broadcast(draft_.number(*value.count).cast(view.type), {}, view);
    if (value.link) return broadcast(linked(*value.link, view.type), {}, view);
    View own = compact(view);
    for (std::size_t d = 0; d < own.dim(); ++d) own.strides[d] = own.sizes[d].is_same(1) ? 0 : own.strides[d];
    if (!own.is_constant() || std::ranges::any_of(own.strides, [](const Size& stride) { return stride < 0; }))
      return select(read(flat(view)), flat(view).sizes, view);
    own.wrapped_number = false;
    const at::Tensor tensor = own.over(borrowed_storage(data, value.bytes.pinned(), c10::kCPU));
    return broadcast(draft_.constant(tensor.clone(at::MemoryFormat::Contiguous)), own.sizes, view);
  }

  Wire computed(const View& view, const Entry& entry) {  // NOLINT(misc-no-recursion)
    if (!entry.written) return draft_.number(0, view.type).expanded(view.sizes);
    const auto& [written, wire] = *entry.written;
    if (view.type != written.type) refuse("{} reads a tensor's bytes as another type", draft_.origin);
    if (are_same(view, written)) return wire;
    if (graph_.is_whole(written)) {
      DimOrder order = row_major_order(written.dim());
      const DimOrder moving = moving_dims(written);
      for (std::size_t d = 0, next = 0; d < order.size(); ++d) order[d] = written.sizes[d] != 1 ? moving[next++] : d;
      return select(wire.permuted({order.begin(), order.end()}), written.permuted(order).sizes, view);
    }
    View before = view;
    before.value = graph_.values[view.value].previous;
    if (before.value != none && are_other_columns(view, written)) return read(before);
    if (!are_same(view, flat(view))) return select(read(flat(view)), flat(view).sizes, view);
    const Wire all = before.value != none ? read(before) : draft_.number(0, view.type).expanded(view.sizes);
    return all.then("ScatterElements", {positions(written).reshaped({-1}), wire.reshaped({-1})});
  }

  /// Whether two views show columns of one matrix that do not overlap.
  static bool are_other_columns(const View& first, const View& second) {
    if (first.dim() < 2 || !first.strides.are_same(second.strides) || !first.strides.back().is_same(1)) return false;
    Size width = first.strides[0];
    for (std::size_t d = 1; d + 1 < first.dim(); ++d) width = common_divisor(width, first.strides[d]);
    const Size ends[] = {first.offset + first.sizes.back(), second.offset + second.sizes.back(), width};
    return std::ranges::all_of(ends, &Size::is_constant) && std::max(ends[0], ends[1]) <= width &&
           (ends[0] <= second.offset || ends[1] <= first.offset);
  }

  /// Where each of a view's elements lies.
  Wire positions(const View& view) {
    Wire sum = draft_.number(view.offset);
    for (std::size_t d = 0; d < view.dim(); ++d)
      sum = sum.unsqueezed({-1}) + (range_up_to(draft_, view.sizes[d]) * draft_.number(view.strides[d]));
    return sum;
  }

  /// A constant divisor must divide at all sizes, so that odd and even ones take the same operators.
  static bool divides(const Size& divisor, const Size& size) {
    return divisor > 0 && (divisor.is_constant() ? (size % divisor).is_same(0) : size % divisor == 0);
  }

  /// Picks a view's elements from `memory`, which has the sizes `given` and holds its value's elements in storage
  /// order.
  Wire select(const Wire& memory, const Sizes& given, const View& view) {
    const View own = compact(view);
    const DimOrder dims = moving_dims(own);
    // Mostly the memory can be seen as an array of which the view is a block.
    Sizes extents;
    Sizes starts;
    Sizes ends;
    Sizes lengths;
    Size outer = given.product();
    Size rest = own.offset;
    for (std::size_t i = 0; i < dims.size() || outer != 1; ++i) {
      const Size stride = i < dims.size() ? own.strides[dims[i]] : 1;
      const bool is_block = divides(stride, outer);
      if (is_block) {
        extents.push_back(outer / stride);
        starts.push_back(!stride.is_same(1) && rest < stride ? 0 : rest / stride);
        lengths.push_back(i < dims.size() ? own.sizes[dims[i]] : 1);
        ends.push_back(starts.back() + lengths.back());
      }
      if (!is_block || ends.back() > extents.back()) return memory.reshaped({-1}).then("Gather", {positions(view)});
      rest = rest - (starts.back() * stride);
      outer = stride;
    }
    const bool is_all = own.numel() == given.product();
    if (is_all && std::ranges::is_sorted(dims)) return broadcast(reshaped(memory, given, own.sizes), own.sizes, view);

    DimOrder order = row_major_order(extents.size());
    Wire block = reshaped(memory, given, is_all ? lengths : extents);
    if (!is_all) block = block.then("Slice", {draft_.sizes(starts), draft_.sizes(ends)});
    std::ranges::sort(std::span{order}.first(dims.size()), {}, [&](std::size_t i) { return dims[i]; });
    Sizes sorted;
    for (const std::size_t i : order) sorted.push_back(lengths[i]);
    return broadcast(reshaped(block.permuted({order.begin(), order.end()}), sorted, own.sizes), own.sizes, view);
  }

  const Graph& graph_;
  Draft& draft_;
  std::span<const std::optional<Size>> numbers_;
  std::vector<Entry> entries_;
};

}  // namespace fulmen::detail::graph::onnx
