#pragma once

// Operations that follow indices.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

/// One of the primitives on rows, along any dimension of `x`, which then has this length. It keeps the layout.
inline Term along(Primitive primitive, const Term& x, std::size_t d, const View& indices, const Size& length,
                  IndexOptions options) {
  const DimOrder order = x.view.is_channels_last() && !x.builder->target.is_exact && d > 1
                             ? channels_last_order(x.view.dim())
                             : row_major_order(x.view.dim());
  const View values = x.arranged(order).view.permuted(order);
  const auto place = static_cast<std::size_t>(std::ranges::find(order, d) - order.begin());
  const Size outer = values.sizes.product(0, place);
  const Size inner = values.sizes.product(place + 1);
  const View column = x.as(indices).to(c10::kLong).reshaped({indices.numel(), 1}).view;
  const View rows = x.builder->index(primitive, {outer, length, inner},
                                     values.reshaped({outer, x.view.sizes[d], inner}), column, options);
  Sizes sizes = x.view.sizes;
  sizes[d] = length;
  return x.as(rows.restrided(sizes, dense_strides(sizes, order)));
}

/// The slices along a dimension that `indices` name.
inline Term taken_along(const Term& x, std::size_t d, const View& indices, IndexOptions options = {}) {
  return along(gather_rows, x, d, indices, indices.numel(), options);
}

/// The reverse: `length` slices of zeros, and each of `slices` added where its index says.
inline Term added_along(const Term& slices, std::size_t d, const View& indices, const Size& length,
                        IndexOptions options = {}) {
  return along(scatter_add_rows, slices, d, indices, length, options);
}

/// `slices` has the shape of the result, but for the dimensions of `indices` in place of `d`.
inline Term summed_into(Op op, std::size_t d, const Term& slices, const View& indices, IndexOptions options = {}) {
  Sizes sizes = op.result().sizes;
  const Size length = std::exchange(sizes[d], indices.numel());
  return added_along(slices.reshaped(sizes), d, indices, length, options);
}

/// A scatter mostly starts from zeros, which need not be added.
inline Term plus(const Term& start, const Term& sums) {
  const Value& value = start.builder->graph.values[start.view.value];
  const bool is_zero = value.role == Value::Role::constant && !value.link && !value.count &&
                       value.contents.numel() == 1 && value.contents.item<double>() == 0;
  return is_zero ? sums : start + sums;
}

inline Terms embedding_backward(Op op) {
  if (op.flag("scale_grad_by_freq")) return {};
  return {
      summed_into(op, 0, op["grad_output"], op.view("indices"), {.skips = true, .skipped = op.integer("padding_idx")})};
}

inline Terms index_select(Op op) {
  const View& x = op.view("self");
  return x.dim() > 0 ? Terms{taken_along(op["self"], x.wrap(op.integer("dim")), op.view("index"))} : Terms{};
}

inline Terms index_add(Op op) {
  const View& x = op.view("self");
  if (x.dim() == 0) return {};
  return {
      plus(op["self"], summed_into(op, x.wrap(op.integer("dim")), op.scaled(op["source"], "alpha"), op.view("index")))};
}

inline bool is_mask(const View* index) {
  return index != nullptr && (index->type == c10::kBool || index->type == c10::kByte);
}

/// The dimension that an operation indexes, if it indexes just one, and by integers. Otherwise `none`.
inline std::size_t indexed_dim(Op op) {
  const std::vector<const View*> indices = op.views("indices");
  const auto own = std::ranges::find_if(indices, [](const View* each) { return each != nullptr; });
  if (std::ranges::count(indices, nullptr) + 1 != std::ssize(indices) || is_mask(*own)) return none;
  return static_cast<std::size_t>(own - indices.begin());
}

inline Terms index(Op op) {
  const std::size_t d = indexed_dim(op);
  return d != none ? Terms{taken_along(op["self"], d, *op.views("indices")[d], {.wraps = true})} : Terms{};
}

inline Terms index_put(Op op) {
  const std::size_t d = indexed_dim(op);
  if (d == none || !op.flag("accumulate")) return {};
  const View& indices = *op.views("indices")[d];
  Sizes sizes = op.result().sizes;
  sizes.insert(sizes.erase(sizes.begin() + d), indices.sizes.begin(), indices.sizes.end());
  if (op.view("values").dim() > sizes.size()) return {};
  return {plus(op["self"], summed_into(op, d, op["values"].expanded(sizes), indices, {.wraps = true}))};
}

/// The dimensions of the indices stand in place of those that they index if those are neighbours, and else first.
inline Layouts index_sizes(Args args) {
  const std::vector<const View*> indices = args.views("indices");
  if (std::ranges::any_of(indices, is_mask)) return {};
  const Sizes& given = args.view("self").sizes;
  Sizes picked;
  Sizes others;
  std::size_t place = none;
  for (std::size_t d = 0; d < given.size(); ++d) {
    if (d >= indices.size() || indices[d] == nullptr) {
      others.push_back(given[d]);
      continue;
    }
    picked = broadcast_sizes(picked, indices[d]->sizes);
    place = place == none || place == others.size() ? others.size() : 0;
  }
  others.insert(others.begin() + (place == none ? 0 : place), picked.begin(), picked.end());
  return shapes({others});
}

inline Layouts index_select_sizes(Args args) {
  View x = args.view("self");
  if (x.dim() > 0) x.sizes[x.wrap(args.integer("dim"))] = args.view("index").numel();
  return shapes({x.sizes});
}

inline Layouts with_last(Sizes sizes, const Size& last) {
  sizes.push_back(last);
  return shapes({sizes});
}

/// The dimensions of `gather` or `scatter_add`, with the one that it works along last. None unless the indices span all
/// the others.
inline DimOrder working_order(Op op) {
  const View& x = op.view("self");
  const View& indices = op.view("index");
  if (x.dim() == 0 || x.dim() != indices.dim()) return {};
  DimOrder order = row_major_order(x.dim());
  std::swap(order[x.wrap(op.integer("dim"))], order.back());
  const auto is_spanned = [&](std::size_t d) { return x.sizes[d] == indices.sizes[d]; };
  return std::all_of(order.begin(), order.end() - 1, is_spanned) ? order : DimOrder{};
}

/// The one list of indices that they repeat across all other dimensions, as in message passing.
inline std::optional<View> repeated_list(Op op, std::size_t d) {
  const View& indices = op.view("index");
  for (std::size_t other = 0; other < indices.dim(); ++other) {
    if (other != d && indices.sizes[other] != 1 && indices.strides[other] != 0) return std::nullopt;
  }
  return indices.permuted({d});
}

inline Term element_by_element(Op op, Primitive primitive, const Term& values, const DimOrder& order) {
  const Sizes sizes = op.result().permuted(order).sizes;
  const Size rows = sizes.product(0, sizes.size() - 1);
  const auto matrix = [&](const Term& term) {
    return term.permuted(order).reshaped({rows, term.view.sizes[order.back()]}).view;
  };
  const View out =
      op.builder.index(primitive, {rows, sizes.back()}, matrix(values), matrix(op.as("index", c10::kLong)), {});
  return op.term(out.reshaped(sizes).permuted(order));
}

inline Terms gather(Op op) {
  const DimOrder order = working_order(op);
  if (order.empty()) return {};
  const std::optional<View> list = repeated_list(op, order.back());
  return {list ? taken_along(op["self"], order.back(), *list)
               : element_by_element(op, gather_columns, op["self"], order)};
}

inline Terms scatter_add(Op op) {
  const DimOrder order = working_order(op);
  if (order.empty() || op.view("src").sizes != op.view("index").sizes) return {};
  const std::optional<View> list = repeated_list(op, order.back());
  return {plus(op["self"], list ? summed_into(op, order.back(), op["src"], *list)
                                : element_by_element(op, scatter_add_columns, op["src"], order))};
}

inline Terms one_hot(Op op) {
  const Sizes column{op.view("self").numel(), 1};
  return {op.term(op.builder.index(scatter_add_columns, {column[0], op.result().sizes.back()},
                                   op.number(1).expanded(column).view, op["self"].reshaped(column).view, {}))};
}

inline Rows indexing() {
  Rows rows{
      {"embedding", [](Args args) { return with_last(args.view("indices").sizes, args.view("weight").sizes[1]); },
       [](Op op) { return Terms{taken_along(op["weight"], 0, op.view("indices"))}; }, exact},
      {"embedding_dense_backward",
       [](Args args) { return shapes({{args.size("num_weights"), args.view("grad_output").sizes.back()}}); },
       embedding_backward},
      {"index_select", index_select_sizes, index_select, exact},
      {"index_add", like_self, index_add},
      {"index", index_sizes, index, exact},
      {"index_put", like_self, index_put},
      {"_index_put_impl", like_self, index_put},
      {"gather", [](Args args) { return shapes({args.view("index").sizes}); }, gather, exact},
      {"scatter_add", like_self, scatter_add},
      {"one_hot", [](Args args) { return with_last(args.view("self").sizes, args.size("num_classes")); }, one_hot,
       for_files},
  };
  add_rows(rows,
           {"bucketize", "index_copy", "index_fill", "index_reduce", "masked_scatter", "scatter", "scatter_reduce",
            "searchsorted"},
           like_self);
  return rows;
}

}  // namespace fulmen::detail::graph::ops
