#pragma once

#include <ATen/core/Reduction.h>

#include <fulmen/graph/ops/elementwise.hpp>
#include <fulmen/graph/ops/indexing.hpp>

namespace fulmen::detail::graph::ops {

inline Layouts losses_or_total(Args args) {
  return args.is("reduction", at::Reduction::None) ? broadcast(args) : scalars(args);
}

inline Layouts label_losses_or_total(Args args) {
  return args.is("reduction", at::Reduction::None) ? shapes({args.view("target").sizes}) : scalars(args);
}

inline Terms reduced_loss(Op op, const Term& losses) {
  if (op.is("reduction", at::Reduction::None)) return {losses};
  return {op.is("reduction", at::Reduction::Mean) ? mean(losses, all_dims) : losses.sum(all_dims)};
}

inline Term error_of(Op op) { return op["self"] - op["target"]; }

/// The gradient of each element's loss.
inline Term gradient_of_each(Op op) {
  return op.is("reduction", at::Reduction::Mean) ? op["grad_output"] / op.view("self").numel() : op["grad_output"];
}

/// Half the square of an error within the limit, and growing linearly beyond it.
inline Term huber(Op op, const Term& limit) {
  const Term error = map(abs, error_of(op));
  return where(map(less, error, limit), error * error * 0.5, map(subtract_multiply, error, limit * 0.5, limit));
}

inline Term huber_backward(Op op, const Term& limit) {
  return clamped(error_of(op), limit * -1, limit) * gradient_of_each(op);
}

inline Terms logistic_loss(Op op) {
  const Term x = op["self"];
  Term log_sigmoid = map(minimum, x, 0) - map(log1p, map(exp, map(abs, x) * -1));
  if (op.has("pos_weight")) log_sigmoid = log_sigmoid * map(multiply_add, op["pos_weight"] - 1, op["target"], 1);
  const Term losses = ((1 - op["target"]) * x) - log_sigmoid;
  return reduced_loss(op, op.has("weight") ? losses * op["weight"] : losses);
}

inline Terms probability_loss(Op op) {
  const Term x = op["self"];
  const Term losses =
      ((op["target"] - 1) * map(maximum, map(log1p, x * -1), -100)) - (op["target"] * map(maximum, map(log, x), -100));
  return reduced_loss(op, op.has("weight") ? losses * op["weight"] : losses);
}

inline Terms probability_loss_backward(Op op) {
  const Term slope = error_of(op) / map(maximum, (1 - op["self"]) * op["self"], 1e-12) * gradient_of_each(op);
  return {op.has("weight") ? slope * op["weight"] : slope};
}

/// The labels of a negative log-likelihood, as a column.
class Labels {
 public:
  explicit Labels(Op op)
      : op_{op},
        column_{op.view("target").unsqueezed(1)},
        options_{.skips = true, .skipped = op.integer("ignore_index")} {}

  static bool suit(Op op) { return op.view("self").dim() == 2 && op.view("target").type == c10::kLong; }

  [[nodiscard]] Term pick(Primitive primitive, const Sizes& sizes, const Term& values) const {
    return op_.term(op_.builder.index(primitive, sizes, values.view, column_, options_));
  }

  /// Each row's, which is 0 if its label is ignored.
  [[nodiscard]] Term weights() const {
    if (op_.has("weight")) return taken_along(op_.term(op_["weight"].view.unsqueezed(1)), 0, column_, options_);
    return map(not_equal, op_.term(column_), op_.as("ignore_index", c10::kLong)).to(op_.result().type);
  }

 private:
  Op op_;
  View column_;
  IndexOptions options_;
};

inline Terms label_loss(Op op) {
  if (!Labels::suit(op)) return {};
  const Labels labels{op};
  Term scores = labels.pick(gather_columns, {op.view("self").sizes[0], 1}, op["self"]);
  if (op.has("weight")) scores = scores * labels.weights();
  if (op.is("reduction", at::Reduction::None)) return {0 - scores, op.number(0)};
  const Term weight = labels.weights().sum(all_dims);
  const Term total = 0 - scores.sum(all_dims);
  return {op.is("reduction", at::Reduction::Mean) ? total / weight : total, weight};
}

inline Terms label_loss_backward(Op op) {
  if (!Labels::suit(op)) return {};
  const Labels labels{op};
  const Sizes& sizes = op.view("self").sizes;
  const Term given =
      op.is("reduction", at::Reduction::Mean) ? op["grad_output"] / op["total_weight"] : op["grad_output"];
  Term each = (0 - given).expanded({sizes[0]});
  each = each.as(each.view.unsqueezed(1));
  return {labels.pick(scatter_add_columns, sizes, op.has("weight") ? each * labels.weights() : each)};
}

inline Rows losses() {
  return {
      {"nll_loss_forward", label_losses_or_total, label_loss},
      {"nll_loss_backward", like_self, label_loss_backward},
      {"nll_loss2d_forward", label_losses_or_total},
      {"cross_entropy_loss", nullptr, nullptr, takes_numbers},
      {"mse_loss", losses_or_total, [](Op op) { return reduced_loss(op, error_of(op) * error_of(op)); }},
      {"mse_loss_backward", like_self, [](Op op) { return Terms{error_of(op) * (gradient_of_each(op) * 2)}; }},
      {"huber_loss", losses_or_total, [](Op op) { return reduced_loss(op, huber(op, op["delta"])); }, takes_numbers},
      {"huber_loss_backward", like_self, [](Op op) { return Terms{huber_backward(op, op["delta"])}; }},
      {"smooth_l1_loss", losses_or_total,
       [](Op op) { return op.is("beta", 0) ? Terms{} : reduced_loss(op, huber(op, op["beta"]) / op["beta"]); },
       takes_numbers},
      {"smooth_l1_loss_backward", like_self,
       [](Op op) { return op.is("beta", 0) ? Terms{} : Terms{huber_backward(op, op["beta"]) / op["beta"]}; }},
      {"binary_cross_entropy_with_logits", losses_or_total, logistic_loss},
      {"binary_cross_entropy", losses_or_total, probability_loss, for_files},
      {"binary_cross_entropy_backward", like_self, probability_loss_backward, for_files},
      {"nll_loss2d_backward", like_self},
  };
}

}  // namespace fulmen::detail::graph::ops
