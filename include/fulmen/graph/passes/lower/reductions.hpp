#pragma once

// Sums and extremes, softmax, and the losses.

#include <cstddef>
#include <utility>
#include <vector>

#include <ATen/core/Reduction.h>

#include <fulmen/graph/passes/lower/elementwise.hpp>

namespace fulmen::detail::graph::rules {

/// Beyond this, LibTorch's sum in a cascade rounds notably better, and uses threads.
inline constexpr Index longest_sum = Index{1} << 16U;

template <bool averages>
Terms total(const Operation& op) {
  const Term x = op[0];
  const Dims dims = op.arguments() > 2 ? op.dims(1, x) : all_dims;
  if (x.count(dims) > longest_sum) return {};
  return {averages ? mean(x, dims) : x.sum(dims)};
}

/// A variance, or with `root` a standard deviation.
template <bool root>
Terms spread(const Operation& op) {
  if (op.overload() != "correction") return {};
  const Term x = op[0];
  const Dims dims = op.dims(1, x);
  const double freedom = static_cast<double>(x.count(dims)) - (op.has(2) ? op.option(2).toScalar().toDouble() : 1);
  if (freedom <= 0 || x.count(dims) > longest_sum) return {};
  const Term centered = x - mean(x, dims);
  const Term variance = (centered * centered).sum(dims) / freedom;
  return {root ? map(sqrt, variance) : variance};
}

inline Terms length(const Operation& op) {
  const Dims dims = op.dims(2, op[0]);
  return op.is(1, 2) && op[0].count(dims) <= longest_sum ? Terms{map(sqrt, (op[0] * op[0]).sum(dims))} : Terms{};
}

inline Term softmax(const Term& x, Dims dims) {
  const Term powers = map(exp, x - x.largest(dims));
  return powers * (1 / powers.sum(dims));
}

inline Terms log_softmax(const Operation& op) {
  const Dims dims = op.dims(1, op[0]);
  const Term shifted = op[0] - op[0].largest(dims);
  return {shifted - map(log, map(exp, shifted).sum(dims))};
}

inline Term softmax_backward(const Term& gradient, const Term& result, Dims dims) {
  return map(subtract_multiply, gradient, (gradient * result).sum(dims), result);
}

inline Terms log_softmax_backward(const Operation& op) {
  return {op[0] - (map(exp, op[1]) * op[0].sum(op.dims(2, op[0])))};
}

inline Terms reduced_loss(const Operation& op, const Term& losses, std::size_t reduction) {
  if (op.is(reduction, at::Reduction::None)) return {losses};
  if (losses.view.numel() > longest_sum) return {};
  return {op.is(reduction, at::Reduction::Mean) ? mean(losses, all_dims) : losses.sum(all_dims)};
}

/// The gradient of each element's loss, in a backward operation that takes a gradient, an input, a target and a
/// reduction.
inline Term gradient_of_each(const Operation& op) {
  return op.is(3, at::Reduction::Mean) ? op[0] / op.view(1).numel() : op[0];
}

/// Half the square of an error within the limit, and growing linearly beyond it.
inline Term huber(const Operation& op) {
  const Term error = map(abs, op[0] - op[1]);
  return map(select, map(less, error, op[3]), error * error * 0.5, map(subtract_multiply, error, op[3] * 0.5, op[3]));
}

inline Term huber_backward(const Operation& op) {
  return clamped(op[1] - op[2], op[4] * -1, op[4]) * gradient_of_each(op);
}

inline Terms logistic_loss(const Operation& op) {
  const Term x = op[0];
  Term log_sigmoid = map(minimum, x, 0) - map(log1p, map(exp, map(abs, x) * -1));
  if (op.has(3)) log_sigmoid = log_sigmoid * map(multiply_add, op[3] - 1, op[1], 1);
  const Term losses = ((1 - op[1]) * x) - log_sigmoid;
  return reduced_loss(op, op.has(2) ? losses * op[2] : losses, 4);
}

inline Terms label_loss(const Operation& op) {
  const Term scores = op[0];
  if (scores.view.dim() != 2 || op.view(1).type != c10::kLong) return {};
  const Term losses = op.term(op.builder.fresh({scores.size(0)}));
  const Term weights = op.term(op.builder.fresh({scores.size(0)}));
  std::vector operands{scores.view, op.view(1)};
  if (op.has(2)) operands.push_back(op[2].view);
  op.builder.routine({pick_labels, {scores.size(0), scores.size(1), op.option(4).toInt()}}, {losses.view, weights.view},
                     std::move(operands));
  if (op.is(3, at::Reduction::None)) return {losses, op.number(0)};
  const Term weight = weights.sum(all_dims);
  return {op.is(3, at::Reduction::Mean) ? losses.sum(all_dims) / weight : losses.sum(all_dims), weight};
}

inline Terms label_loss_backward(const Operation& op) {
  const Sizes& sizes = op.view(1).sizes;
  if (sizes.size() != 2 || op.view(2).type != c10::kLong) return {};
  const Term each = (op.is(4, at::Reduction::Mean) ? op[0] / op[6] : op[0]).expanded({sizes[0]});
  std::vector operands{each.view, op.view(2)};
  if (op.has(3)) operands.push_back(op[3].view);
  const View out = op.builder.fresh(sizes);
  op.builder.routine({spread_labels, {sizes[0], sizes[1], op.option(5).toInt()}}, {out}, std::move(operands));
  return {op.term(out)};
}

inline Rules reductions() {
  using Op = const Operation&;
  return {
      {"sum", total<false>},
      {"mean", total<true>},
      {"var", spread<false>},
      {"std", spread<true>},
      {"linalg_vector_norm", length},
      {"amax", [](Op op) { return Terms{op[0].largest(op.dims(1, op[0]))}; }},
      {"amin", [](Op op) { return Terms{op[0].smallest(op.dims(1, op[0]))}; }},
      {"max", [](Op op) { return op.arguments() == 1 ? Terms{op[0].largest(all_dims)} : Terms{}; }},
      {"min", [](Op op) { return op.arguments() == 1 ? Terms{op[0].smallest(all_dims)} : Terms{}; }},
      {"_softmax", [](Op op) { return Terms{softmax(op[0], op.dims(1, op[0]))}; }},
      {"_softmax_backward_data", [](Op op) { return Terms{softmax_backward(op[0], op[1], op.dims(2, op[0]))}; }},
      {"_log_softmax", log_softmax},
      {"_log_softmax_backward_data", log_softmax_backward},
      {"nll_loss_forward", label_loss},
      {"nll_loss_backward", label_loss_backward},
      {"mse_loss", [](Op op) { return reduced_loss(op, (op[0] - op[1]) * (op[0] - op[1]), 2); }},
      {"mse_loss_backward", [](Op op) { return Terms{(op[1] - op[2]) * (gradient_of_each(op) * 2)}; }},
      {"huber_loss", [](Op op) { return reduced_loss(op, huber(op), 2); }},
      {"huber_loss_backward", [](Op op) { return Terms{huber_backward(op)}; }},
      {"smooth_l1_loss", [](Op op) { return op.is(3, 0) ? Terms{} : reduced_loss(op, huber(op) / op[3], 2); }},
      {"smooth_l1_loss_backward", [](Op op) { return op.is(4, 0) ? Terms{} : Terms{huber_backward(op) / op[4]}; }},
      {"binary_cross_entropy_with_logits", logistic_loss},
  };
}

}  // namespace fulmen::detail::graph::rules
