#pragma once

// Sums, extremes and softmax.

#include <cstddef>
#include <limits>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

inline Layouts reduced(Args args) {
  const View& x = args.view("self");
  const Dims dims = args.dims(x);
  Sizes sizes;
  for (std::size_t d = 0; d < x.dim(); ++d) {
    if ((dims & dim_bit(d)) == 0 || args.flag("keepdim")) sizes.push_back((dims & dim_bit(d)) == 0 ? x.sizes[d] : 1);
  }
  return shapes({sizes, sizes});
}

inline Layouts top_k(Args args) {
  View x = args.view("self");
  if (x.dim() > 0) x.sizes[x.wrap(args.integer("dim"))] = args.size("k");
  return shapes({x.sizes, x.sizes});
}

/// The deviations from the mean, and the mean. Measuring from one of the numbers first keeps what they have in common
/// out of the sum, so that equal numbers deviate by exactly 0.
struct Centered {
  Term deviations, average;

  static Centered of(const Term& x, Dims dims) {
    const Term shifted = x - x.first(dims);
    const Term shift = mean(shifted, dims);
    return {shifted - shift, x.first(dims) + shift};
  }
};

/// In float64, as LibTorch has it, since squares leave the range of float32 long before the result does.
inline Term variance(Op op) {
  const Term x = op.as("self", c10::kDouble);
  const Dims dims = op.dims(x.view);
  const Term correction = op.has("correction") ? op.as("correction", c10::kDouble) : x.number(1);
  const Term deviations = Centered::of(x, dims).deviations;
  return (deviations * deviations).sum(dims) / map(maximum, x.count(dims) - correction, 0);
}

inline Terms length(Op op, NamedArguments::Name order) {
  const Term x = op["self"];
  if (op.has(order) && op.is(order, 1)) return {map(abs, x).sum(op.dims(x.view))};
  return !op.has(order) || op.is(order, 2) ? Terms{map(sqrt, (x * x).sum(op.dims(x.view)))} : Terms{};
}

inline Terms largest(Op op) { return {op["self"].largest(op.dims(op.view("self")))}; }
inline Terms smallest(Op op) { return {op["self"].smallest(op.dims(op.view("self")))}; }

/// The extreme along a dimension, and its first place. NaN counts as the extreme.
template <Primitive reduction>
Terms extreme_and_place(Op op) {
  Term x = op.own("self");
  if (!op.has("dim") || x.view.dim() == 0) x = x.reshaped({x.view.numel()});
  const std::size_t d = op.has("dim") ? x.view.wrap(op.integer("dim")) : 0;
  Sizes shape(x.view.dim() - d, 1);
  shape[0] = x.view.sizes[d];
  const Term best = x.as(op.builder.reduce(reduction, x.view, dim_bit(d)));
  const Term is_best = map(logical_or, map(equal, x, best), map(not_equal, x, x));
  return {best, where(is_best, counting(op.builder, shape[0]).reshaped(shape), shape[0]).smallest(dim_bit(d))};
}

inline Terms softmax(Op op) {
  const Term x = op["self"];
  const Term powers = map(exp, x - x.largest(op.dims(x.view)));
  return {powers * (1 / powers.sum(op.dims(x.view)))};
}

/// The largest along these dimensions, as something to subtract before `exp`.
inline Term finite_largest(const Term& x, Dims dims) {
  const Term top = x.largest(dims);
  return where(map(equal, map(abs, top), std::numeric_limits<double>::infinity()), 0, top);
}

/// A row that is masked throughout gets weights of 0.
inline Terms safe_softmax(Op op) {
  const Term x = op["self"];
  const Dims dims = op.dims(x.view);
  const Term powers = map(exp, x - map(maximum, x.largest(dims),
                                       x.view.type == c10::kFloat ? std::numeric_limits<float>::lowest()
                                                                  : std::numeric_limits<double>::lowest()));
  return {powers * (1 / map(maximum, powers.sum(dims), 1))};
}

inline Terms log_sum_exp(Op op) {
  const Term x = op["self"];
  const Term top = finite_largest(x, op.dims(x.view));
  return {map(log, map(exp, x - top).sum(op.dims(x.view))) + top};
}

inline Terms log_softmax(Op op) {
  const Term x = op["self"];
  const Term shifted = x - x.largest(op.dims(x.view));
  return {shifted - map(log, map(exp, shifted).sum(op.dims(x.view)))};
}

inline Term softmax_backward(const Term& gradient, const Term& result, Dims dims) {
  return map(subtract_multiply, gradient, (gradient * result).sum(dims), result);
}

inline Terms log_softmax_backward(Op op) {
  const Term gradient = op["grad_output"];
  return {gradient - (map(exp, op["output"]) * gradient.sum(op.dims(gradient.view)))};
}

inline Rows reductions() {
  Rows rows{
      {"sum", reduced, [](Op op) { return Terms{op["self"].sum(op.dims(op.view("self")))}; }},
      {"mean", reduced, [](Op op) { return Terms{mean(op["self"], op.dims(op.view("self")))}; }},
      {"var", reduced, [](Op op) { return Terms{variance(op)}; }},
      {"std", reduced, [](Op op) { return Terms{map(sqrt, variance(op))}; }},
      {"linalg_vector_norm", reduced, [](Op op) { return length(op, "ord"); }},
      {"norm", reduced, [](Op op) { return length(op, "p"); }},
      {"amax", reduced, largest},
      {"amin", reduced, smallest},
      {"max", reduced, largest},
      {"min", reduced, smallest},
      {"max.dim", reduced, extreme_and_place<reduce_max>, for_files},
      {"min.dim", reduced, extreme_and_place<reduce_min>, for_files},
      {"argmax", reduced, [](Op op) { return Terms{extreme_and_place<reduce_max>(op).back()}; }, for_files},
      {"argmin", reduced, [](Op op) { return Terms{extreme_and_place<reduce_min>(op).back()}; }, for_files},
      {"any", reduced, [](Op op) { return Terms{op.as("self", c10::kBool).largest(op.dims(op.view("self")))}; },
       for_files},
      {"all", reduced, [](Op op) { return Terms{op.as("self", c10::kBool).smallest(op.dims(op.view("self")))}; },
       for_files},
      {"_softmax", like_first, softmax},
      {"_softmax_backward_data", like_first,
       [](Op op) { return Terms{softmax_backward(op["grad_output"], op["output"], op.dims(op.view("output")))}; }},
      {"_log_softmax", like_first, log_softmax},
      {"_log_softmax_backward_data", like_first, log_softmax_backward},
      {"_safe_softmax", like_first, safe_softmax},
      {"logsumexp", reduced, log_sum_exp},
      {"topk", top_k},
  };
  add_rows(rows, {"aminmax", "count_nonzero", "median", "nansum", "prod", "std_mean", "var_mean"}, reduced);
  add_rows(rows, {"cummax", "cummin", "cumprod", "cumsum", "logcumsumexp", "sort"}, like_first);
  return rows;
}

}  // namespace fulmen::detail::graph::ops
