#pragma once

#include <array>
#include <limits>
#include <string>
#include <string_view>

#include <ATen/core/Reduction.h>

#include <fulmen/graph/onnx/source.hpp>

namespace fulmen::detail::graph::onnx {

inline bool keeps_dims(Op op) { return op.result().dim() == op.view(0).dim(); }

/// Over the dimensions in the second argument, if that is what it holds.
inline Wire fold(Op op, const Wire& x, std::string_view how) {
  const bool has_dims = op.has(1) && op.arguments() > 2;
  return x.reduced(how, has_dims ? op.dims(1) : Integers{}, keeps_dims(op));
}

inline Wire place_of(Op op, std::string_view how) {
  const Wire x = countable(op.has(1) ? op.own(0) : op.own(0).reshaped({-1}));
  const Index axis = op.has(1) ? op.option(1).toInt() : 0;
  return x.then(how, {}, {{"axis", axis}, {"keepdims", Index{1}}}).typed(c10::kLong).reshaped(op.result().sizes);
}

inline Wires extreme(Op op, std::string_view value, std::string_view place) {
  if (op.arguments() == 1) return {fold(op, op[0], value)};
  return {fold(op, op[0], value), place_of(op, place)};
}

inline Wire variance(Op op) {
  const Wire deviation = op[0] - op[0].reduced("ReduceMean", op.dims(1), true);
  const Index count = op.view(0).numel() / op.result().numel();
  const Wire divisor = op.draft.number(count, c10::kLong).cast(op.result().type) + -(op.has(2) ? op.real(2) : 1);
  return fold(op, deviation, "ReduceSumSquare") / divisor;
}

inline Wires vector_norm(Op op) {
  const double order = op.has(1) ? op.real(1) : 2;
  if (order != 1 && order != 2) return {};
  return {op[0].reduced(order == 1 ? "ReduceL1" : "ReduceL2", op.arguments() < 4 ? Integers{} : op.dims(2),
                        keeps_dims(op))};
}

inline Wires any_or_all(Op op, std::string_view how) { return {fold(op, countable(op.as(0, c10::kBool)), how)}; }

inline Wires squared_error(Op op) {
  const Wire error = op[0] - op[1];
  const Index reduction = op.option(2).toInt();
  if (reduction == at::Reduction::None) return {error * error};
  return {(error * error).reduced(reduction == at::Reduction::Mean ? "ReduceMean" : "ReduceSum", {}, false)};
}

inline Wires negative_log_likelihood(Op op) {
  if (op.view(0).dim() != 2) return {};
  const std::string reduction = std::array{"none", "mean", "sum"}.at(op.option(3).toInt());
  const Wires others = op.has(2) ? Wires{op.own(1), op[2]} : Wires{op.own(1)};
  return {op[0].then("NegativeLogLikelihoodLoss", others,
                     {{"ignore_index", op.option(4).toInt()}, {"reduction", reduction}})};
}

/// A row that is masked throughout has weights of 0.
inline Wire safe_softmax(const Wire& x, Index axis) {
  const Wire is_open =
      greater(x.reduced("ReduceMax", {axis}, true), x.number(-std::numeric_limits<double>::infinity()));
  return where(is_open, x.then("Softmax", {}, {{"axis", axis}}), x.number(0));
}

inline Rules reductions() {
  return {
      {"sum", [](Op op) { return Wires{fold(op, op[0], "ReduceSum")}; }},
      {"mean", [](Op op) { return Wires{fold(op, op[0], "ReduceMean")}; }},
      {"amax", [](Op op) { return Wires{fold(op, op[0], "ReduceMax")}; }},
      {"amin", [](Op op) { return Wires{fold(op, op[0], "ReduceMin")}; }},
      {"logsumexp", [](Op op) { return Wires{fold(op, op[0], "ReduceLogSumExp")}; }},
      {"any", [](Op op) { return any_or_all(op, "ReduceMax"); }},
      {"all", [](Op op) { return any_or_all(op, "ReduceMin"); }},
      {"max", [](Op op) { return extreme(op, "ReduceMax", "ArgMax"); }},
      {"min", [](Op op) { return extreme(op, "ReduceMin", "ArgMin"); }},
      {"argmax", [](Op op) { return Wires{place_of(op, "ArgMax")}; }},
      {"argmin", [](Op op) { return Wires{place_of(op, "ArgMin")}; }},
      {"var", [](Op op) { return Wires{variance(op)}; }},
      {"std", [](Op op) { return Wires{variance(op).then("Sqrt")}; }},
      {"linalg_vector_norm", vector_norm},
      {"norm", vector_norm},
      {"cumsum", [](Op op) { return Wires{op[0].then("CumSum", {op.as(1, c10::kLong)})}; }},
      {"_softmax", [](Op op) { return Wires{op[0].then("Softmax", {}, {{"axis", op.option(1).toInt()}})}; }},
      {"_safe_softmax", [](Op op) { return Wires{safe_softmax(op[0], op.option(1).toInt())}; }},
      {"_log_softmax", [](Op op) { return Wires{op[0].then("LogSoftmax", {}, {{"axis", op.option(1).toInt()}})}; }},
      {"mse_loss", squared_error},
      {"nll_loss_forward", negative_log_likelihood},
  };
}

}  // namespace fulmen::detail::graph::onnx
