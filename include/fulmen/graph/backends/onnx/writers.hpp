#pragma once

// The operations that ONNX takes whole: layers, so that a runtime can use its own kernels for them, and those that move
// numbers, whose rules in primitives would take many operators.

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>

#include <fulmen/graph/backends/onnx/fourier.hpp>

namespace fulmen::detail::graph::onnx {

/// Most runtimes have layers only in float32. The further results that LibTorch returns for backward need the rule in
/// primitives.
inline bool is_plain_layer(Args args) { return args.node.has_one_result && args.node.type() == c10::kFloat; }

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

/// ONNX's `ceil_mode` would also count a window that starts in the padding.
inline bool is_plain_pooling(Args args) {
  return is_plain_layer(args) && !args.flag("ceil_mode") && !args.has("divisor_override");
}

/// LibTorch also pools a single image, without a dimension for the batch.
template <std::size_t dims>
Wires pool(Op op) {
  const bool is_average = op.has("count_include_pad");
  Attributes attributes{{"kernel_shape", op.each("kernel_size", dims)},
                        {"strides", op.each(op.sizes("stride").empty() ? "kernel_size" : "stride", dims)},
                        {"pads", at_both_ends(op.each("padding", dims))}};
  if (is_average) attributes["count_include_pad"] = Index{op.flag("count_include_pad")};
  if (!is_average) attributes["dilations"] = op.each("dilation", dims);
  const std::string_view how = is_average ? "AveragePool" : "MaxPool";
  if (op.view("self").dim() == dims + 2) return {op["self"].then(how, {}, attributes)};
  return {op["self"].unsqueezed({0}).then(how, {}, attributes).reshaped(op.result().sizes)};
}

inline Wire given_or(Op op, WholeCall::Name name, double otherwise, const Sizes& sizes) {
  return op.has(name) ? op[name] : op.draft.number(otherwise, op.result().type).expanded(sizes);
}

inline Wires batch_norm(Op op) {
  const Sizes channels{op.view("input").sizes[1]};
  return {op["input"].then(
      "BatchNormalization",
      {given_or(op, "weight", 1, channels), given_or(op, "bias", 0, channels), op["running_mean"], op["running_var"]},
      {{"epsilon", static_cast<float>(op.real("eps"))}})};
}

inline Wires layer_norm(Op op) {
  const Sizes shape = op.sizes("normalized_shape");
  Wires others{given_or(op, "weight", 1, shape)};
  if (op.has("bias")) others.push_back(op["bias"]);
  return {op["input"].then("LayerNormalization", others,
                           {{"axis", -std::ssize(shape)}, {"epsilon", static_cast<float>(op.real("eps"))}})};
}

/// All layers of an LSTM or a GRU.
template <bool is_lstm>
Wires recurrent(Op op) {
  const Index directions = op.flag("bidirectional") ? 2 : 1;
  const Index each = op.flag("has_biases") ? 4 : 2;
  const Wires weights = op.list("params");
  const Wires states = op.list("hx");
  const Index hidden = op.node.writes[1].sizes[2].pinned();
  const Integers gates = is_lstm ? Integers{0, 3, 1, 2} : Integers{1, 0, 2};  // LibTorch's, in ONNX's order
  const auto of_layer = [&](Index layer, Index kind) {
    Wires parts;
    for (Index i = layer * directions; i < (layer + 1) * directions; ++i)
      parts.push_back(
          weights[(i * each) + kind].reshaped({std::ssize(gates), -1}).then("Gather", {op.draft.integers(gates)}));
    const Index rows = std::ssize(gates) * hidden;
    return op.draft.add("Concat", parts, {{"axis", Index{0}}})[0].reshaped(kind < 2 ? Sizes{directions, rows, -1}
                                                                                    : Sizes{directions, rows});
  };
  Attributes attributes{{"direction", std::string{directions == 2 ? "bidirectional" : "forward"}},
                        {"hidden_size", hidden}};
  if (!is_lstm) attributes["linear_before_reset"] = Index{1};
  const Integers order = op.flag("batch_first") ? Integers{1, 0, 2} : Integers{0, 1, 2};
  Wire x = op["input"].permuted(order);
  std::vector<Wires> last(states.size());
  for (Index layer = 0; layer < op.integer("num_layers"); ++layer) {
    Wires given{x, of_layer(layer, 0), of_layer(layer, 1), {}, {}};
    if (each == 4) given[3] = of_layer(layer, 2).then("Concat", {of_layer(layer, 3)}, {{"axis", Index{1}}});
    for (const Wire& state : states)
      given.push_back(state.then("Slice", {x.integers({layer * directions}), x.integers({(layer + 1) * directions})}));
    const Wires results = op.draft.add(is_lstm ? "LSTM" : "GRU", given, attributes, 1 + states.size());
    x = results[0].permuted({0, 2, 1, 3}).reshaped({0, 0, directions * hidden});  // 0 keeps a size
    for (std::size_t i = 0; i < last.size(); ++i) last[i].push_back(results[1 + i]);
  }
  Wires all{x.permuted(order)};
  for (const Wires& parts : last) all.push_back(op.draft.add("Concat", parts, {{"axis", Index{0}}})[0]);
  return all;
}

template <bool stacks>
Wires join(Op op) {
  const Index axis = op.integer("dim");
  Wires parts;
  for (const Wire& part : op.list("tensors"))
    parts.push_back((stacks ? part.unsqueezed({axis}) : part).cast(op.result().type));
  return op.draft.add("Concat", parts, {{"axis", axis}});
}

inline Wires pad(Op op) {
  const Sizes given = op.sizes("pad");
  const std::size_t dims = op.view("self").dim();
  Sizes pads(2 * dims, 0);
  for (std::size_t i = 0; i < given.size(); ++i) pads[(i % 2 * dims) + dims - 1 - (i / 2)] = given[i];
  return {op["self"].then("Pad", {op.draft.sizes(pads), op["value"]})};
}

inline bool has_dims(Args args) { return args.view("self").dim() > 0; }

inline Wire along_dim(Op op, std::string_view how) { return op["self"].then(how, {}, {{"axis", op.integer("dim")}}); }

struct Writer {
  Wires (*write)(Op);             ///< Gives a wire for each of the operation's first results, in its shape.
  bool (*suits)(Args) = nullptr;  ///< Whether `write` can take these arguments. Null if it can take all.
};

/// By the operation's name.
inline const std::unordered_map<std::string_view, Writer>& writers() {
  static const std::unordered_map<std::string_view, Writer> all{
      {"convolution", {convolution, is_plain_layer}},
      {"max_pool1d", {pool<1>, is_plain_pooling}},
      {"max_pool2d_with_indices", {pool<2>, is_plain_pooling}},
      {"max_pool3d_with_indices", {pool<3>, is_plain_pooling}},
      {"avg_pool2d", {pool<2>, is_plain_pooling}},
      {"avg_pool3d", {pool<3>, is_plain_pooling}},
      {"native_batch_norm", {batch_norm, [](Args args) { return is_plain_layer(args) && !args.flag("training"); }}},
      {"native_layer_norm", {layer_norm, is_plain_layer}},
      {"elu",
       {[](Op op) { return Wires{op["self"].then("Elu", {}, {{"alpha", static_cast<float>(op.real("alpha"))}})}; },
        [](Args args) {
          return is_plain_layer(args) && args.is("scale", 1) && args.is("input_scale", 1) && !args.link("alpha");
        }}},
      {"lstm", {recurrent<true>}},
      {"gru", {recurrent<false>}},
      {"_softmax", {[](Op op) { return Wires{along_dim(op, "Softmax")}; }, has_dims}},
      {"_log_softmax", {[](Op op) { return Wires{along_dim(op, "LogSoftmax")}; }, has_dims}},
      {"cat", {join<false>}},
      {"stack", {join<true>}},
      {"constant_pad_nd", {pad}},
      {"gather",
       {[](Op op) {
          return Wires{op["self"].then("GatherElements", {op.own("index")}, {{"axis", op.integer("dim")}})};
        },
        has_dims}},
      {"embedding", {[](Op op) { return Wires{op["weight"].then("Gather", {op.own("indices")})}; }}},
      {"cumsum", {[](Op op) { return Wires{op["self"].then("CumSum", {op.as("dim", c10::kLong)})}; }, has_dims}},
      {"_fft_r2c", {from_real}},
      {"_fft_c2r", {to_real}},
      {"_fft_c2c", {between_complex}},
  };
  return all;
}

}  // namespace fulmen::detail::graph::onnx
