#pragma once

#include <cstddef>

#include <fulmen/graph/ops/reductions.hpp>

namespace fulmen::detail::graph::ops {

/// Each row of a matrix has its own statistics, and each column its own weight.
class LayerNorm {
 public:
  explicit LayerNorm(Op op) : op_{op}, x_{rows_of(op["input"])} {}

  [[nodiscard]] Terms forward() const {
    const auto [deviations, average] = Centered::of(x_, row);
    const Term scale = 1 / map(sqrt, mean(deviations * deviations, row) + op_["eps"]);
    const Term out = deviations * scale;
    if (!op_.has("weight") && !op_.has("bias")) return {out, average, scale};
    return {map(multiply_add, out, weight(), op_.has("bias") ? op_["bias"].reshaped({x_.size(1)}) : op_.number(0)),
            average, scale};
  }

  [[nodiscard]] Terms backward() const {
    const Term gradient = rows_of(op_["grad_out"]);
    const Term scale = op_["rstd"].reshaped({x_.size(0), 1});
    const Term standard = map(subtract_multiply, x_, op_["mean"].reshaped({x_.size(0), 1}), scale);
    const auto of_input = [&] {
      const Term g = op_.has("weight") ? gradient * weight() : gradient;
      const Term slope = mean(g * standard, row);
      return map(subtract_multiply, g, map(multiply_add, standard, slope, mean(g, row)), scale);
    };
    return op_.wanted(of_input, [&] { return (gradient * standard).sum(~row); }, [&] { return gradient.sum(~row); });
  }

 private:
  static constexpr Dims row = dim_bit(1);

  [[nodiscard]] Term rows_of(const Term& x) const {
    const std::size_t first = x.view.dim() - op_.sizes("normalized_shape").size();
    return x.reshaped({x.view.sizes.product(0, first), x.view.sizes.product(first)}).arranged({0, 1});
  }
  [[nodiscard]] Term weight() const { return op_.has("weight") ? op_["weight"].reshaped({x_.size(1)}) : op_.number(1); }

  Op op_;
  Term x_;
};

/// A norm of images `[batch, channel, pixel]`, whose statistics span either the batch or a group of channels. All work
/// on whole images is by channel, so that it suits them with their channels first or last.
class ChannelNorm {
 public:
  explicit ChannelNorm(Op op) : op_{op}, x_{pixels_of(op["input"])}, is_grouped_{op.has("group")} {}

  struct Result {
    Term out, mean, variance, scale;
  };

  [[nodiscard]] Result forward() const {
    const Term first = spread(grouped(x_.first(within())).first(dim_bit(2)));
    const Term shifted = x_ - first;  // as in `Centered`
    const Term shift = averaged(shifted.sum(within()));
    const Term deviations = shifted - spread(shift);
    const Term variance = averaged((deviations * deviations).sum(within()));
    const Term scale = 1 / map(sqrt, variance + op_["eps"]);
    const Term average = grouped(first).first(dim_bit(2)) + shift;
    const Term factor = spread(scale) * by_channel("weight", 1);
    return {map(multiply_add, shifted, factor, by_channel("bias", 0) - (spread(shift) * factor)), average, variance,
            scale};
  }

  /// With the running statistics.
  [[nodiscard]] Term evaluated() const {
    const Term factor = running_scale() * by_channel("weight", 1);
    return map(multiply_add, x_ - by_channel("running_mean", 0), factor, by_channel("bias", 0));
  }

  [[nodiscard]] Terms backward(NamedArguments::Name saved_mean, NamedArguments::Name saved_scale) const {
    const bool is_training = is_grouped_ || op_.flag("train");
    const auto saved = [&](NamedArguments::Name name) {
      return spread(op_[name].reshaped({is_grouped_ ? x_.size(0) : 1, groups(), 1}));
    };
    const Term scale = is_training ? saved(saved_scale) : running_scale();
    const Term center = is_training ? saved(saved_mean) : by_channel("running_mean", 0);
    const Term weight = by_channel("weight", 1);
    Term gradient = pixels_of(op_["grad_out"]);
    if (x_.view.is_channels_last()) gradient = gradient.channels_last();
    const Term total = gradient.sum(within());
    const Term deviations = x_ - center;
    const Term moment = (gradient * deviations).sum(within()) * scale;
    const auto of_input = [&] {
      const Term factor = weight * scale;
      if (!is_training) return gradient * factor;
      const Term slope = spread(averaged(moment * weight)) * scale * scale * -1;
      const Term offset = spread(averaged(total * weight)) * scale * -1;
      return map(multiply_add, gradient, factor, map(multiply_add, deviations, slope, offset));
    };
    Term of_weight = moment.sum(dim_bit(0));
    Term of_bias = total.sum(dim_bit(0));
    return op_.wanted(of_input, [&] { return of_weight; }, [&] { return of_bias; });
  }

  [[nodiscard]] Size count() const { return x_.count(within()) * (x_.size(1) / groups()); }

 private:
  static Term pixels_of(const Term& x) { return x.reshaped({x.size(0), x.size(1), x.view.sizes.product(2)}); }

  [[nodiscard]] Dims within() const { return is_grouped_ ? dim_bit(2) : dim_bit(0) | dim_bit(2); }
  [[nodiscard]] Size groups() const { return is_grouped_ ? op_.size("group") : x_.size(1); }

  /// From a number for each channel to `[batch, group, channel in the group]`,
  [[nodiscard]] Term grouped(const Term& x) const { return x.reshaped({x.size(0), groups(), x_.size(1) / groups()}); }
  /// and from one for each group back.
  [[nodiscard]] Term spread(const Term& x) const {
    return x.expanded({x.size(0), groups(), x_.size(1) / groups()})
        .reshaped({x.size(0), x_.size(1), 1})
        .arranged({0, 1, 2});
  }
  [[nodiscard]] Term averaged(const Term& sums) const { return grouped(sums).sum(dim_bit(2)) / count(); }

  [[nodiscard]] Term by_channel(NamedArguments::Name name, double otherwise) const {
    return op_.has(name) ? op_[name].reshaped({1, x_.size(1), 1}) : op_.number(otherwise);
  }
  [[nodiscard]] Term running_scale() const { return 1 / map(sqrt, by_channel("running_var", 1) + op_["eps"]); }

  Op op_;
  Term x_;
  bool is_grouped_;
};

inline Layouts layer_norm_sizes(Args args) {
  const Sizes& x = args.view("input").sizes;
  Sizes statistics = x;
  std::fill_n(statistics.rbegin(), args.sizes("normalized_shape").size(), 1);
  return shapes({x, statistics, statistics});
}

inline Layouts batch_norm_sizes(Args args) {
  const Sizes& x = args.view("input").sizes;
  return args.flag("training") ? shapes({x, {x[1]}, {x[1]}}) : shapes({x});
}

inline Terms batch_norm(Op op) {
  const ChannelNorm norm{op};
  if (!op.flag("training")) return {norm.evaluated()};
  const ChannelNorm::Result result = norm.forward();
  const auto blend = [&](const Term& running, const Term& news) {
    return map(multiply_add, news, op["momentum"], running.reshaped(news.view.sizes) * (1 - op["momentum"]));
  };
  Terms terms;
  if (op.has("running_mean")) terms.push_back(blend(op["running_mean"], result.mean));
  if (op.has("running_var"))
    terms.push_back(blend(op["running_var"], result.variance * norm.count() / (norm.count() - 1)));
  terms.insert(terms.end(), {result.out, result.mean, result.scale});
  return terms;
}

inline Terms group_norm(Op op) {
  const ChannelNorm::Result result = ChannelNorm{op}.forward();
  return {result.out, result.mean, result.scale};
}

inline Layouts group_norm_sizes(Args args) {
  const Sizes statistics{args.size("N"), args.size("group")};
  return shapes({args.view("input").sizes, statistics, statistics});
}

inline Rows norms() {
  Rows rows{
      {"native_layer_norm", layer_norm_sizes, [](Op op) { return LayerNorm{op}.forward(); }},
      {"native_layer_norm_backward", like_input_and_weight, [](Op op) { return LayerNorm{op}.backward(); }},
      {"native_batch_norm", batch_norm_sizes, batch_norm},
      {"native_batch_norm_backward", like_input_and_weight,
       [](Op op) { return ChannelNorm{op}.backward("save_mean", "save_invstd"); }},
      {"native_group_norm", group_norm_sizes, group_norm},
      {"native_group_norm_backward", like_input_and_weight,
       [](Op op) { return ChannelNorm{op}.backward("mean", "rstd"); }},
  };
  add_rows(rows, {"batch_norm", "instance_norm"}, nullptr, consults_switches | takes_numbers);
  return rows;
}

}  // namespace fulmen::detail::graph::ops
