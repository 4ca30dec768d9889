#pragma once

#include <cstddef>

#include <fulmen/graph/passes/lower/elementwise.hpp>
#include <fulmen/graph/passes/lower/term.hpp>

namespace fulmen::detail::graph::rules {

/// A tensor in the shape that suits its norm, with the dimensions that the statistics and the weights span.
struct Normed {
  Sizes shape, statistics, weights;
  Dims within, across_weights;

  static Normed by_layer(const View& x, const c10::IValue& normalized_shape) {
    const Index width = c10::multiply_integers(normalized_shape.toDimVector());
    const Index rows = x.numel() / width;
    return {{rows, width}, {rows, 1}, {width}, dim_bit(1), dim_bit(0)};
  }

  static Normed by_channel(const View& x) {
    const Index channels = x.sizes[1];
    const Dims others = dim_bit(0) | dim_bit(2);
    return {
        {x.sizes[0], channels, x.numel() / x.sizes[0] / channels}, {1, channels, 1}, {1, channels, 1}, others, others};
  }

  struct Result {
    Term out, mean, variance, scale;
  };

  /// The input is the first argument, and the bias follows the weight.
  [[nodiscard]] Result forward(const Operation& op, std::size_t weight, std::size_t eps) const {
    const Term x = op[0].reshaped(shape);
    const Term average = mean(x, within);
    const Term centered = x - average;
    const Term variance = mean(centered * centered, within);
    const Term scale = 1 / map(sqrt, variance + op[eps]);
    Term out = centered * scale;
    if (op.has(weight) || op.has(weight + 1)) {
      out = map(multiply_add, out, op.has(weight) ? op[weight].reshaped(weights) : op.number(1),
                op.has(weight + 1) ? op[weight + 1].reshaped(weights) : op.number(0));
    }
    return {out, average, variance, scale};
  }

  /// The gradient and the input are the first arguments, and the scale follows the mean.
  [[nodiscard]] Terms backward(const Operation& op, std::size_t weight, std::size_t average) const {
    const Term gradient = op[0].reshaped(shape);
    const Term scale = op[average + 1].reshaped(statistics);
    const Term standard = (op[1].reshaped(shape) - op[average].reshaped(statistics)) * scale;
    const auto of_input = [&] {
      const Term factor = op.has(weight) ? op[weight].reshaped(weights) : op.number(1);
      const bool factor_is_shared = within == across_weights || !op.has(weight);
      const Term g = factor_is_shared ? gradient : gradient * factor;
      const Term explained = map(multiply_add, standard, mean(g * standard, within), mean(g, within));
      return map(subtract_multiply, g, explained, factor_is_shared ? scale * factor : scale);
    };
    return op.wanted(
        of_input, [&] { return (gradient * standard).sum(across_weights); },
        [&] { return gradient.sum(across_weights); });
  }
};

inline Terms layer_norm(const Operation& op) {
  const Normed::Result result = Normed::by_layer(op.view(0), op.option(1)).forward(op, 2, 4);
  return {result.out, result.mean, result.scale};
}

inline Terms batch_norm(const Operation& op) {
  if (!op.option(5).toBool() || !is_worth_rearranging(op.view(0))) return {};
  const Normed normed = Normed::by_channel(op.view(0));
  const Normed::Result result = normed.forward(op, 1, 7);
  const Index rows = op.view(0).numel() / op.view(0).sizes[1];
  const auto blend = [&](std::size_t running, const Term& news) {
    return map(multiply_add, news, op[6], op[running].reshaped(normed.statistics) * (1 - op[6]));
  };
  Terms terms;
  if (op.has(3)) terms.push_back(blend(3, result.mean));
  if (op.has(4)) terms.push_back(blend(4, result.variance * rows / (rows - 1)));
  terms.insert(terms.end(), {result.out, result.mean, result.scale});
  return terms;
}

inline Rules norms() {
  using Op = const Operation&;
  return {
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward",
       [](Op op) { return Normed::by_layer(op.view(1), op.option(2)).backward(op, 5, 3); }},
      {"native_batch_norm", batch_norm},
      {"native_batch_norm_backward",
       [](Op op) {
         return op.option(7).toBool() && is_worth_rearranging(op.view(1))
                    ? Normed::by_channel(op.view(1)).backward(op, 2, 5)
                    : Terms{};
       }},
  };
}

}  // namespace fulmen::detail::graph::rules
