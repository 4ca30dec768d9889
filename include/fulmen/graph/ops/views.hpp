#pragma once

// Operations that give a view. They leave no node in a graph, so nothing but these rules follows their sizes.

#include <algorithm>
#include <cstddef>

#include <fulmen/graph/ops/complex.hpp>

namespace fulmen::detail::graph::ops {

inline Layouts viewed(Args args) {
  const View& x = args.view("self");
  if (!args.has("size") || x.is_empty()) return {};
  Sizes sizes = args.sizes("size");
  if (auto* const open = std::ranges::find(sizes, Size{-1}); open != sizes.end()) {
    *open = 1;
    *open = x.numel() / sizes.product();
  }
  if (sizes.product() != x.numel()) return {};
  const std::optional<View> view = x.viewed_as(sizes);
  return view ? Layouts{*view} : Layouts{};
}

inline Layouts expanded(Args args) {
  const View& x = args.view("self");
  Sizes sizes = args.sizes("size");
  for (std::size_t d = 1; d <= x.dim(); ++d) {
    Size& size = sizes[sizes.size() - d];
    const Size& own = x.sizes[x.dim() - d];
    if (size == -1) size = own;
    if (own != 1 && own != size) return {};
  }
  return {x.expanded(sizes)};
}

inline Layouts permuted(Args args) {
  const View& x = args.view("self");
  View result = x;
  for (std::size_t d = 0; const Index from : args.option("dims").toDimVector()) {
    result.sizes[d] = x.sizes[x.wrap(from)];
    result.strides[d++] = x.strides[x.wrap(from)];
  }
  return {result};
}

inline Layouts squeezed(Args args) {
  View x = args.view("self");
  const Dims dims = args.has("dim") && args.option("dim").isList() && args.sizes("dim").empty() ? 0 : args.dims(x);
  for (std::size_t d = x.dim(); d-- > 0;) {
    if ((dims & dim_bit(d)) != 0 && x.sizes[d] == 1) x = x.without(d);
  }
  return {x};
}

inline Layouts unsqueezed(Args args) {
  const Index dim = args.integer("dim");
  const View& x = args.view("self");
  return {x.unsqueezed(static_cast<std::size_t>(dim < 0 ? dim + std::ssize(x.sizes) + 1 : dim))};
}

inline Layouts selected(Args args) {
  const View& x = args.view("self");
  const std::size_t d = x.wrap(args.integer("dim"));
  const Size index = args.size("index") < 0 ? args.size("index") + x.sizes[d] : args.size("index");
  return index >= 0 && index < x.sizes[d] ? Layouts{x.narrowed(d, index, 1).without(d)} : Layouts{};
}

inline Layouts sliced(Args args) {
  const View& x = args.view("self");
  const std::size_t d = x.wrap(args.integer("dim"));
  const Size& length = x.sizes[d];
  const auto bound = [&](NamedArguments::Name name, const Size& otherwise) {
    if (!args.has(name)) return otherwise;
    const Size given = args.size(name);
    return given < 0 ? std::max<Size>(given + length, 0) : std::min(length, given);
  };
  const Size start = bound("start", 0);
  const Size step = args.size("step");
  return {x.narrowed(d, start, (std::max(bound("end", length), start) - start + step - 1) / step, step)};
}

inline Layouts in_parts(Args args, const Sizes& lengths) {
  const View& x = args.view("self");
  const std::size_t d = x.wrap(args.integer("dim"));
  Layouts parts;
  Size start = 0;
  for (const Size& length : lengths) parts.push_back(x.narrowed(d, std::exchange(start, start + length), length));
  return start == x.sizes[d] ? parts : Layouts{};
}

inline Layouts split(Args args) {
  const Size& length = args.view("self").sizes[args.view("self").wrap(args.integer("dim"))];
  const Size part = args.size("split_size");
  if (length == 0) return {};
  const Index count = ((length + part - 1) / part).pinned();
  Sizes lengths(static_cast<std::size_t>(count), part);
  lengths.back() = length - (part * (count - 1));
  return in_parts(args, lengths);
}

inline Layouts unbound(Args args) {
  const View& x = args.view("self");
  const std::size_t d = x.wrap(args.integer("dim"));
  Layouts parts;
  for (Index i = 0; i < x.sizes[d].pinned(); ++i) parts.push_back(x.narrowed(d, i, 1).without(d));
  return parts;
}

inline Layouts unfolded(Args args) {
  View x = args.view("self");
  if (x.dim() == 0) return {};
  const std::size_t d = x.wrap(args.integer("dimension"));
  x.sizes.push_back(args.size("size"));
  x.strides.push_back(Size{x.strides[d]});
  return {x.narrowed(d, 0, ((x.sizes[d] - args.size("size")) / args.size("step")) + 1, args.size("step"))};
}

inline Layouts diagonal(Args args) {
  View x = args.view("self");
  const std::size_t rows = x.wrap(args.integer("dim1"));
  const std::size_t columns = x.wrap(args.integer("dim2"));
  const Index offset = args.integer("offset");
  const std::size_t cut = offset < 0 ? rows : columns;
  x = x.narrowed(cut, std::abs(offset), x.sizes[cut] - std::abs(offset));
  View line = x.without(std::max(rows, columns)).without(std::min(rows, columns));
  line.sizes.push_back(std::min(x.sizes[rows], x.sizes[columns]));
  line.strides.push_back(x.strides[rows] + x.strides[columns]);
  return {line};
}

inline Layouts strided(Args args) {
  View x = args.view("self").restrided(args.sizes("size"), args.sizes("stride"));
  if (args.has("storage_offset")) x.offset = args.size("storage_offset");
  return {x};
}

inline Layouts viewed_as_complex(Args args) {
  View x = args.view("self").without(args.view("self").dim() - 1);
  for (Size& stride : x.strides) {
    if (stride % 2 != 0) return {};
    stride = stride / 2;
  }
  if (x.offset % 2 != 0) return {};
  x.offset = x.offset / 2;
  return {x};
}

inline Layouts swapped(const View& x, Index first, Index second) {
  return {x.dim() < 2 ? x : x.transposed(first, second)};
}

inline Rows views() {
  Rows rows{
      {"diagonal", diagonal},
      {"expand", expanded},
      {"permute", permuted},
      {"select", selected},
      {"slice", sliced},
      {"squeeze", squeezed},
      {"t", [](Args args) { return swapped(args.view("self"), 0, 1); }},
      {"transpose", [](Args args) { return swapped(args.view("self"), args.integer("dim0"), args.integer("dim1")); }},
      {"unbind", unbound},
      {"unfold", unfolded},
      {"unsqueeze", unsqueezed},
      {"view_as_complex", viewed_as_complex},
      {"view_as_real", [](Args args) { return Layouts{pairs_of(args.view("self"))}; }},
  };
  add_rows(rows, {"_unsafe_view", "view"}, viewed);
  add_rows(rows, {"_reshape_alias", "as_strided"}, strided);
  add_rows(rows, {"split", "unsafe_split"}, split);
  add_rows(rows, {"split_with_sizes", "unsafe_split_with_sizes"},
           [](Args args) { return in_parts(args, args.sizes("split_sizes")); });
  add_rows(rows, {"_conj", "_neg_view", "alias", "detach", "lift_fresh"},
           [](Args args) { return Layouts{args.view("self")}; });
  return rows;
}

}  // namespace fulmen::detail::graph::ops
