#pragma once

// Layers that ONNX takes whole, so that a runtime can use its own kernels for them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

#include <fulmen/graph/backends/onnx/source.hpp>

namespace fulmen::detail::graph::onnx {

/// ONNX lists the padding at the starts, and then at the ends.
inline Integers at_both_ends(const Integers& padding) {
  Integers both = padding;
  both.insert(both.end(), padding.begin(), padding.end());
  return both;
}

inline Wires convolution(Op op) {
  const std::size_t dims = op.view("weight").dim() - 2;
  Attributes attributes{{"strides", op.each("stride", dims)},
                        {"pads", at_both_ends(op.each("padding", dims))},
                        {"dilations", op.each("dilation", dims)},
                        {"group", op.integer("groups")}};
  if (op.flag("transposed")) attributes["output_padding"] = op.each("output_padding", dims);
  return {op["input"].then(op.flag("transposed") ? "ConvTranspose" : "Conv",
                           op.has("bias") ? Wires{op["weight"], op["bias"]} : Wires{op["weight"]}, attributes)};
}

/// LibTorch also pools a single image, without a dimension for the batch.
inline Wires pool(Op op, std::string_view how, std::size_t dims, const Attributes& attributes) {
  if (op.view("self").dim() == dims + 2) return {op["self"].then(how, {}, attributes)};
  return {op["self"].unsqueezed({0}).then(how, {}, attributes).reshaped(op.shape())};
}

inline Attributes window_of(Op op, std::size_t dims) {
  return {{"kernel_shape", op.each("kernel_size", dims)},
          {"strides", op.each(op.sizes("stride").empty() ? "kernel_size" : "stride", dims)},
          {"pads", at_both_ends(op.each("padding", dims))}};
}

template <std::size_t dims>
Wires max_pool(Op op) {
  Attributes attributes = window_of(op, dims);
  attributes["dilations"] = op.each("dilation", dims);
  // ONNX's ceil_mode would also count a window that starts in the padding, so the last one gets padding instead.
  for (std::size_t d = 0; d < dims; ++d) {
    const auto along = [&](const char* name) { return std::get<Integers>(attributes[name])[d]; };
    const std::size_t dim = op.view("self").dim() - dims + d;
    const Index reach =
        ((op.shape()[dim] - 1) * along("strides")) + ((along("kernel_shape") - 1) * along("dilations")) + 1;
    const Index padding = std::max(along("pads"), reach - along("pads") - op.shape("self")[dim]);
    if (padding >= along("kernel_shape")) return {};
    std::get<Integers>(attributes["pads"])[dims + d] = padding;
  }
  return pool(op, "MaxPool", dims, attributes);
}

inline Wires average_pool(Op op) {
  if (op.flag("ceil_mode") || op.has("divisor_override")) return {};
  Attributes attributes = window_of(op, 2);
  attributes["count_include_pad"] = Index{op.flag("count_include_pad")};
  return pool(op, "AveragePool", 2, attributes);
}

inline Wires adaptive_average_pool(Op op) {
  Integers window;
  for (const Index d : {-2, -1}) {
    const Index from = op.shape("self")[op.result().wrap(d)];
    const Index to = op.shape()[op.result().wrap(d)];
    if (from % to != 0) return {};
    window.push_back(from / to);
  }
  return pool(op, "AveragePool", 2, {{"kernel_shape", window}, {"strides", window}});
}

/// A value for each channel, to broadcast along the input's second dimension.
inline Wire by_channel(Op op, Source::Name name) {
  Integers sizes(op.view("input").dim() - 1, 1);
  sizes[0] = -1;
  return op[name].reshaped(sizes);
}

inline Wire with_affine(Op op, Wire x) {
  if (op.has("weight")) x = x * by_channel(op, "weight");
  return op.has("bias") ? x + by_channel(op, "bias") : x;
}

inline Wire normalized(const Wire& x, const Integers& dims, double epsilon) {
  const Wire deviation = x - x.reduced("ReduceMean", dims, true);
  return deviation / ((deviation * deviation).reduced("ReduceMean", dims, true) + epsilon).then("Sqrt");
}

inline Wires batch_norm(Op op) {
  if (!op.flag("training"))
    return {with_affine(op, (op["input"] - by_channel(op, "running_mean")) /
                                (by_channel(op, "running_var") + op.real("eps")).then("Sqrt"))};
  if (op.has("running_mean")) return {};
  Integers others{0};
  for (Index d = 2; d < std::ssize(op.view("input").sizes); ++d) others.push_back(d);
  return {with_affine(op, normalized(op["input"], others, op.real("eps")))};
}

inline Wires group_norm(Op op) {
  const Wire groups = op["input"].reshaped({op.shape()[0], op.integer("group"), -1});
  return {with_affine(op, normalized(groups, {2}, op.real("eps")).reshaped(op.shape()))};
}

inline Wires layer_norm(Op op) {
  const Integers shape = op.option("normalized_shape").toIntVector();
  Wires others{op.has("weight") ? op["weight"] : op.number(1).expanded(shape)};
  if (op.has("bias")) others.push_back(op["bias"]);
  return {op["input"].then("LayerNormalization", others,
                           {{"axis", -std::ssize(shape)}, {"epsilon", static_cast<float>(op.real("eps"))}})};
}

/// One direction of one layer of `nn::LSTM`. LibTorch's gates are input, forget, cell, output; ONNX's input, output,
/// forget, cell.
inline Wires lstm(Op op) {
  const Index hidden = op.integer("hidden_size");
  const auto gates = [&](Source::Name name) {
    const Wire by_gate = op[name].reshaped({4, -1});
    return by_gate.then("Gather", {by_gate.integers({0, 3, 1, 2})}).reshaped(op.shape(name)).unsqueezed({0});
  };
  const auto state = [&](Source::Name name) { return op[name].reshaped({1, -1, hidden}); };
  const Wire bias =
      op.flag("has_biases") ? gates("weight2").then("Concat", {gates("weight3")}, {{"axis", Index{1}}}) : Wire{};
  const std::string direction = op.flag("reverse") ? "reverse" : "forward";
  const Wires results =
      op.draft.add("LSTM", {op["input"], gates("weight0"), gates("weight1"), bias, {}, state("hx_"), state("cx_")},
                   {{"direction", direction}, {"hidden_size", hidden}}, 3);
  return {results[0].reshaped(op.shape()), results[1].reshaped(op.shape("hx_")), results[2].reshaped(op.shape("cx_"))};
}

inline Wires negative_log_likelihood(Op op) {
  if (op.view("self").dim() != 2) return {};
  const std::string reduction = std::array{"none", "mean", "sum"}.at(op.integer("reduction"));
  const Wires others = op.has("weight") ? Wires{op.own("target"), op["weight"]} : Wires{op.own("target")};
  return {op["self"].then("NegativeLogLikelihoodLoss", others,
                          {{"ignore_index", op.integer("ignore_index")}, {"reduction", reduction}})};
}

inline Wire along_dim(Op op, std::string_view how) { return op["self"].then(how, {}, {{"axis", op.integer("dim")}}); }

/// A row that is masked throughout has weights of 0.
inline Wires safe_softmax(Op op) {
  const Wire largest = op["self"].reduced("ReduceMax", {op.integer("dim")}, true);
  const Wire is_open = largest.then("Greater", {op.number(-std::numeric_limits<double>::infinity())}).typed(c10::kBool);
  return {where(is_open, along_dim(op, "Softmax"), op.number(0))};
}

inline Writers layers() {
  return {
      {"convolution", convolution},
      {"max_pool1d", max_pool<1>},
      {"max_pool2d_with_indices", max_pool<2>},
      {"avg_pool2d", average_pool},
      {"_adaptive_avg_pool2d", adaptive_average_pool},
      {"native_batch_norm", batch_norm},
      {"native_group_norm", group_norm},
      {"native_layer_norm", layer_norm},
      {"mkldnn_rnn_layer", lstm},
      {"nll_loss_forward", negative_log_likelihood},
      {"_softmax", [](Op op) { return Wires{along_dim(op, "Softmax")}; }},
      {"_log_softmax", [](Op op) { return Wires{along_dim(op, "LogSoftmax")}; }},
      {"_safe_softmax", safe_softmax},
  };
}

}  // namespace fulmen::detail::graph::onnx
