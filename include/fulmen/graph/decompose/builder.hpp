#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/decompose/node_writer.hpp>
#include <fulmen/graph/ir/named_arguments.hpp>

namespace fulmen::detail::graph {

/// Appends primitives to a graph for the rules of `ops/`. For a back end that reads memory, it chooses the layouts of
/// results, and copies operands that a kernel could not read as they lie.
class Builder : public NodeWriter {
 public:
  Builder(Graph& graph, const Target& target) : NodeWriter{graph, target} {}

  /// The real and the imaginary part of each complex value that was put together from them, laid out as it is.
  std::unordered_map<std::size_t, std::pair<View, View>> complex_parts;

  /// An elementwise primitive, whose operands broadcast.
  [[gnu::noinline]] View map(Primitive primitive, std::vector<View> operands) {
    Sizes shape;
    for (const View& operand : operands) shape = broadcast_sizes(shape, operand.sizes);
    const c10::ScalarType type = info_of(primitive).form == Form::comparison ? c10::kBool : operands.back().type;
    const View out = fresh(shape, type, leader_among(operands, shape));
    for (View& operand : operands) operand = readable_along(out, operand);
    return once(primitive, out, std::move(operands));
  }

  /// The reduced dimensions stay, with size 1.
  [[gnu::noinline]] View reduce(Primitive primitive, View in, Dims dims) {
    while (const Dims some = next_to_reduce(in, dims)) {
      if (target.is_strided && in.strides[in.innermost()] != 1) {
        in = in.is_broadcast() || in.is_dense() ? contiguous(in) : copied(in, in.order());
        continue;
      }
      Sizes shape = in.sizes;
      for (std::size_t d = 0; d < shape.size(); ++d) {
        if ((some & dim_bit(d)) != 0) shape[d] = 1;
      }
      in = once(primitive, fresh(shape, in.type, &in), {in});
    }
    return in;
  }

  [[gnu::noinline]] View product(const View& a, View b) {
    // A recurrent network lays its weights out for the kernel once, and not in each product.
    if (target.is_strided && b.dim() == 2 && b.sizes[1] > 1 && (b.strides[1] > 1 || has_awkward_rows(b))) {
      const auto [found, is_first] = weights_.try_emplace(b.value, Weights{a, b});
      Weights& known = found->second;
      if (!is_first && known.given.shows_same(b) && !known.first_factor.shows_same(a)) {
        if (!known.laid_out.defined()) copy(known.laid_out = with_gaps(b), b);
        b = known.laid_out;
      }
    }
    Sizes shape = a.sizes;
    shape.back() = b.sizes.back();
    const View* like = result_with(shape);
    return once(Primitive::matmul, fresh(shape, a.type, like && like->strides.back() == 1 ? like : nullptr), {a, b});
  }

  /// `row_dims` of the first dimensions of `windows` count the rows.
  [[gnu::noinline]] View window_product(Primitive primitive, const View& windows, std::size_t row_dims, const View& b) {
    const Size rows = windows.sizes.product(0, row_dims);
    if (primitive == Primitive::window_matmul) {
      const std::optional<View> matrix = windows.viewed_as({rows, b.sizes[0]});
      if (matrix && matrix->strides[1].value() > 0 && (matrix->strides[0] == 1 || matrix->strides[1] == 1))
        return product(*matrix, b);
    }
    View out = fresh({rows, b.sizes[1]}, b.type);
    add(primitive, out, {windows, b}).row_dims = row_dims;
    return out;
  }

  View iota(const Size& count, c10::ScalarType type) {
    View out = fresh({count}, type);
    add(Primitive::iota, out, {});
    return out;
  }

  /// One of the indexing primitives, whose result has these sizes.
  View index(Primitive primitive, const Sizes& sizes, const View& values, const View& indices, IndexOptions options) {
    const std::vector operands{contiguous(values), contiguous(indices)};
    View out = fresh(sizes, values.type);
    add(primitive, out, operands).indices = options;
    return out;
  }

  [[gnu::noinline]] View contiguous(const View& in) {
    return in.is_contiguous() ? in : once(Primitive::copy, fresh(in.sizes, in.type), {in});
  }

  /// Dense, with its dimensions in this order.
  [[gnu::noinline]] View arranged(const View& in, const DimOrder& order) {
    return in.has_strides(dense_strides(in.sizes, order)) ? in : copied(in, order);
  }
  View copied(const View& in, const DimOrder& order) {
    return once(Primitive::copy, fresh(in.sizes, in.type, order), {in});
  }

  [[gnu::noinline]] View reshaped(const View& in, const Sizes& sizes) {
    const std::optional<View> view = target.is_strided && !in.is_broadcast() ? in.viewed_as(sizes) : std::nullopt;
    return view ? *view : contiguous(in).reshaped(sizes);
  }

  [[gnu::noinline]] View converted(const View& in, c10::ScalarType type) {
    if (in.type == type) return in;
    if (const Value value = graph.values[in.value];
        in.wrapped_number && value.role == Value::Role::constant && !value.count)
      return number(value.contents.item(), type, value.link);
    return once(Primitive::copy, fresh(in.sizes, type, in.is_broadcast() ? nullptr : &in), {in});
  }

  void copy(const View& out, const View& in) { add(Primitive::copy, out, {in}); }

  /// A new value, to be written in parts. It has its channels last if `part` has.
  View blank(const Sizes& sizes, c10::ScalarType type, const View& part) {
    if (!target.is_exact && part.is_channels_last()) return fresh(sizes, type, channels_last_order(sizes.size()));
    return fresh(sizes, type, result_with(sizes));
  }

  View filled(View blank, const View& value) {
    copy(blank, value);
    return blank;
  }

  /// Overwrites a part of something that `blank` or `filled` gave. `whole` becomes the new value.
  void write(View& whole, View part, const View& contents) {
    part.value = whole.value = successor(whole.value);
    copy(part, contents);
  }

  /// Writes a box within something that is blank, and `value` around it.
  [[gnu::noinline]] void write_within(View& whole, const View& box, const View& contents, const View& value) {
    constexpr Index largest_filled = 16384;  // for which one pass more is cheaper than a node for each side
    bool has_sides = whole.numel().value() > largest_filled;
    Sizes before;
    Size rest = box.offset;
    before.resize(whole.dim());
    for (const std::size_t d : whole.order()) {
      const Size margin = whole.sizes[d] - box.sizes[d];
      before[d] = margin.is_same(0) ? 0 : rest.value() / whole.strides[d].value();
      rest = rest - (before[d] * whole.strides[d]);
      has_sides = has_sides && margin.is_constant() && (margin.is_same(0) || d != whole.innermost());
    }
    if (!has_sides || !rest.is_same(0)) {
      copy(whole, value);
    } else {
      for (std::size_t d = 0; d < whole.dim(); ++d) {
        const Size end = before[d] + box.sizes[d];
        if (before[d] > 0) write(whole, whole.narrowed(d, 0, before[d]), value);
        if (whole.sizes[d] > end) write(whole, whole.narrowed(d, end, whole.sizes[d] - end), value);
      }
    }
    write(whole, box, contents);
  }

  /// As `write`, but it adds.
  void add_to(View& whole, const View& part, const View& addend) {
    if (part.strides[part.innermost()] != 1) {
      write(whole, part, map(Primitive::add, {addend, part}));
      return;
    }
    const View readable = readable_along(part, addend);
    View out = part;
    out.value = whole.value = successor(whole.value);
    add(Primitive::add, out, {part, readable});
  }

 private:
  /// A product's second factor, and its copy for the kernel once another first factor has met it.
  struct Weights {
    View first_factor, given, laid_out{};
  };

  /// Whether a matrix's rows all fall on the same few sets of the cache.
  static bool has_awkward_rows(const View& matrix) {
    return matrix.sizes.are_constant() && matrix.sizes[1].value() * matrix.item_bytes() % 512 == 0 &&
           matrix.sizes[0] > 32;
  }

  View with_gaps(const View& like) {
    return fresh({like.sizes[0], like.sizes[1] + (has_awkward_rows(like) ? 16 : 0)}, like.type)
        .narrowed(1, 0, like.sizes[1]);
  }

  /// A kernel reduces one axis, so dimensions go together only if each continues the one within it.
  [[nodiscard]] Dims next_to_reduce(const View& in, Dims dims) const {
    Dims some = 0;
    std::size_t inner = none;
    const DimOrder order = in.order();
    for (std::size_t i = order.size(); i-- > 0;) {
      const std::size_t d = order[i];
      if (in.sizes[d] == 1) continue;
      const bool is_reduced = (dims & dim_bit(d)) != 0;
      if (target.is_strided && inner != none && !(is_reduced && in.strides[d] == in.strides[inner] * in.sizes[inner]))
        break;
      if (is_reduced) some |= dim_bit(inner = d);
    }
    return some;
  }

  /// The operand whose layout an elementwise result takes. Images stay with their channels last.
  [[nodiscard]] const View* leader_among(const std::vector<View>& operands, const Sizes& shape) const {
    const View* leader = nullptr;
    for (const View& view : operands) {
      if (view.sizes != shape || view.is_broadcast() || (target.is_exact && !view.is_dense())) continue;
      if (leader == nullptr || (!target.is_exact && view.is_channels_last() && !leader->is_channels_last()))
        leader = &view;
    }
    return leader != nullptr ? leader : result_with(shape);
  }

  /// Laying a value out as the operation's result saves a copy at the end.
  [[nodiscard]] const View* result_with(const Sizes& sizes) const {
    const auto found =
        std::ranges::find_if(source->writes, [&](const View& view) { return sizes == view.sizes && view.is_dense(); });
    return found != source->writes.end() ? &*found : nullptr;
  }

  /// An operand, copied if need be, that a kernel can read along the innermost dimension of `out`.
  View readable_along(const View& out, const View& operand) {
    // Many rows of a few numbers, such as coordinates, go faster as one long row.
    if (target.is_strided && out.dim() == 2 && out.sizes[0].value() >= 256 && out.sizes[1].value() <= 4 &&
        out.is_contiguous() && operand.numel() != 1 && !operand.expanded(out.sizes).has_strides(out.strides)) {
      return once(Primitive::copy, fresh(out.sizes, operand.type), {operand});
    }
    if (!target.is_strided || out.numel() == 1 || operand.expanded(out.sizes).strides[out.innermost()] <= 1)
      return operand;
    View aligned = operand;
    while (aligned.dim() < out.dim()) aligned = aligned.unsqueezed(0);
    return once(Primitive::copy, fresh(aligned.sizes, aligned.type, &out), {aligned});
  }

  std::unordered_map<std::size_t, Weights> weights_;  // by the value of a second factor
};

}  // namespace fulmen::detail::graph
