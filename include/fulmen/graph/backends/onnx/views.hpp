#pragma once

// ONNX has no memory and no strides. This turns each way of reading a value into operators.

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/onnx/draft.hpp>
#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph::onnx {

/// What each of a graph's values is in a draft.
class Values {
 public:
  Values(const Graph& graph, Draft& draft) : graph_{graph}, draft_{draft}, entries_(graph.values.size()) {}

  /// The value is known now, and lies here.
  void fix(std::size_t value, const void* data) { entries_[value].data = data; }
  /// `wire` is what the view shows. The rest of its value is as in the value before.
  void write(const View& view, const Wire& wire) { entries_[view.value].written = {view, wire}; }
  /// Reading it is an error with this reason.
  void withhold(const View& view, std::string reason) { entries_[view.value].lack = std::move(reason); }

  Wire read(const View& view) {  // NOLINT(misc-no-recursion)
    Entry& entry = entries_[view.value];
    if (view.is_empty()) refuse("{} works on an empty tensor", draft_.origin);
    const auto known = std::ranges::find(entry.reads, view, &Shown::view);
    if (known != entry.reads.end()) return known->wire;
    const Wire wire = entry.data != nullptr ? constant(view, entry.data) : computed(view, entry);
    entry.reads.push_back({view, wire});
    return wire;
  }

 private:
  struct Shown {
    View view;
    Wire wire;
  };
  struct Entry {
    const void* data = nullptr;
    std::optional<Shown> written;
    std::vector<Shown> reads;
    std::string lack = "the function reads memory that it has not written";
  };

  /// The dimensions along which a view moves, from the largest stride to the smallest.
  static Integers moving_dims(const View& view) {
    Integers dims;
    for (const std::size_t d : view.order()) {
      if (view.sizes[d] > 1 && view.strides[d] > 0) dims.push_back(static_cast<Index>(d));
    }
    return dims;
  }

  /// The view with its broadcasts undone.
  static View compact(View view) {
    for (std::size_t d = 0; d < view.dim(); ++d) view.sizes[d] = view.strides[d] == 0 ? 1 : view.sizes[d];
    return view;
  }

  static Wire broadcast(const Wire& wire, const Sizes& from, const View& to) {
    return from == to.sizes ? wire : wire.expanded(integers_of(to.sizes));
  }

  Wire constant(const View& view, const void* data) {
    const Value& value = graph_.values[view.value];
    View own = compact(view);
    own.wrapped_number = false;
    const at::Tensor tensor = own.over(borrowed_storage(data, value.bytes.value(), value.device));
    // One that LibTorch has filled may have the batch's size.
    if (value.role == Value::Role::constant && tensor.eq(tensor.flatten()[0]).all().item<bool>()) {
      return broadcast(draft_.constant(tensor.flatten()[0].cpu().clone()), {}, view);
    }
    const auto [found, is_new] =
        weights_.try_emplace({tensor.const_data_ptr(), own.type, tensor.sizes().vec(), tensor.strides().vec()});
    if (is_new) found->second = draft_.constant(tensor.cpu().clone(at::MemoryFormat::Contiguous));
    return broadcast(found->second, own.sizes, view);
  }

  Wire computed(const View& view, const Entry& entry) {  // NOLINT(misc-no-recursion)
    if (!entry.written) refuse("{}", entry.lack);
    const auto& [written, wire] = *entry.written;
    if (view.type != written.type) refuse("{} reads a tensor's bytes as another type", draft_.origin);
    if (view.sizes == written.sizes && view.offset == written.offset && view.has_strides(written.strides)) return wire;
    if (graph_.is_whole(written)) {
      const auto order = written.order();
      return select(wire.permuted({order.begin(), order.end()}), view);
    }
    View before = view;
    before.value = graph_.values[view.value].previous;
    if (before.value == none) refuse("{}", entry.lack);
    if (are_other_columns(view, written)) return read(before);
    const Wire all = read({before.value, view.type, {elements_of(view)}, {1}});
    return select(all.then("ScatterElements", {positions(written).reshaped({-1}), wire.reshaped({-1})}), view);
  }

  [[nodiscard]] Index elements_of(const View& view) const {
    return graph_.values[view.value].bytes.value() / view.item_bytes();
  }

  /// Rows that differ in the trials may be the same in a smaller batch, so only columns count as apart.
  static bool are_other_columns(const View& first, const View& second) {
    if (first.dim() < 2 || first.strides != second.strides || first.strides.back() != 1) return false;
    const auto& [left, right] =
        std::minmax(first, second, [](const View& a, const View& b) { return a.offset < b.offset; });
    const Integers strides = integers_of(first.strides);
    const Index width = std::reduce(strides.begin(), strides.end() - 1, Index{0}, std::gcd<Index, Index>);
    return left.offset + left.sizes.back() <= right.offset && right.offset + right.sizes.back() <= width;
  }

  /// Where each of a view's elements lies.
  Wire positions(const View& view) {
    Wire sum = draft_.number(view.offset.value(), c10::kLong);
    for (std::size_t d = 0; d < view.dim(); ++d) {
      sum = sum.unsqueezed({-1}) +
            (counting(draft_, view.sizes[d].value()) * draft_.number(view.strides[d].value(), c10::kLong));
    }
    return sum;
  }

  /// `memory` has a value's elements in the order in which they lie.
  Wire select(const Wire& memory, const View& view) {
    const View own = compact(view);
    const Integers dims = moving_dims(own);
    // Mostly the memory can be seen as an array of which the view is a block.
    Integers extents;
    Integers starts;
    Integers ends;
    Index outer = elements_of(view);
    for (std::size_t i = 0; i < dims.size() || outer > 1; ++i) {
      const Index stride = i < dims.size() ? own.strides[dims[i]].value() : 1;
      extents.push_back(outer / stride);
      starts.push_back(own.offset.value() % outer / stride);
      ends.push_back(starts.back() + (i < dims.size() ? own.sizes[dims[i]].value() : 1));
      if (outer % stride != 0 || ends.back() > extents.back())
        return memory.reshaped({-1}).then("Gather", {positions(view)});
      outer = stride;
    }
    if (own.numel() == elements_of(view) && std::ranges::is_sorted(dims))
      return broadcast(memory.reshaped(integers_of(own.sizes)), own.sizes, view);

    Integers order(extents.size());
    std::iota(order.begin(), order.end(), 0);
    Wire block = memory.reshaped(extents);
    if (own.numel() < elements_of(view)) block = block.sliced(order, starts, ends);
    std::ranges::sort(std::span{order}.first(dims.size()), {}, [&](Index i) { return dims[i]; });
    return broadcast(block.permuted(order).reshaped(integers_of(own.sizes)), own.sizes, view);
  }

  const Graph& graph_;
  Draft& draft_;
  std::vector<Entry> entries_;
  std::map<std::tuple<const void*, c10::ScalarType, Integers, Integers>, Wire> weights_;
};

}  // namespace fulmen::detail::graph::onnx
