#pragma once

// Matrix products, attention and recurrent layers.

#include <cmath>
#include <cstddef>
#include <limits>

#include <fulmen/graph/ops/reductions.hpp>

namespace fulmen::detail::graph::ops {

/// The factors are the last two tensors among the arguments.
inline const View& factor(Args args, std::size_t which) { return args.node.reads[args.node.reads.size() - 2 + which]; }

inline Layouts product_sizes(Args args) {
  Sizes sizes = factor(args, 0).sizes;
  sizes.pop_back();
  if (factor(args, 1).dim() > 1) sizes.push_back(factor(args, 1).sizes.back());
  return shapes({sizes});
}

inline Terms product(Op op) {
  const View& a = factor(op, 0);
  const View& b = factor(op, 1);
  if (a.type != op.result().type) return {};
  return {op.term(a.dim() == 1 ? a.unsqueezed(0) : a).times(op.term(b.dim() == 1 ? b.unsqueezed(1) : b))};
}

inline Terms product_plus(Op op) {
  const Terms own = op.is("alpha", 0) ? Terms{} : product(op);  // NaN in a factor must then vanish
  if (own.empty()) return {};
  const Term scaled = op.scaled(own.front(), "alpha");
  return {op.is("beta", 0) ? scaled : scaled + op.scaled(op["self"], "beta")};
}

/// Attention as products and a softmax. It holds all attention weights in memory at once, so it takes only small ones.
class Attention {
 public:
  explicit Attention(Op op) : op_{op}, query_{op["query"]}, key_{op["key"]}, value_{op["value"]} {}

  [[nodiscard]] Terms forward() const {
    if (!is_small()) return {};
    const Weights weights = weigh();
    return {weights.all.times(value_), weights.log_total};
  }

  [[nodiscard]] Terms backward() const {
    if (!is_small()) return {};
    const Term gradient = op_["grad_out"];
    const Term weights = weigh().all;
    const Term of_scores = softmax_backward(gradient.times(value_.transposed()), weights, dim_bit(3)) * scale();
    return {of_scores.times(key_), of_scores.transposed().times(query_), weights.transposed().times(gradient)};
  }

 private:
  struct Weights {
    Term all, log_total;
  };

  [[nodiscard]] bool is_small() const {
    constexpr Index most_weights = Index{1} << 20U;  // with more, LibTorch's way in blocks is better
    return op_.is("dropout_p", 0) && query_.size(0) == key_.size(0) && query_.size(1) == key_.size(1) &&
           (op_.builder.target.is_file || query_.view.sizes.product(0, 3) * key_.size(2) <= most_weights);
  }

  [[nodiscard]] Term scale() const {
    return op_.has("scale") ? op_["scale"] : op_.number(1 / std::sqrt(static_cast<double>(query_.size(3).pinned())));
  }

  [[nodiscard]] Weights weigh() const {
    constexpr double never = -std::numeric_limits<double>::infinity();
    const bool is_masked = op_.has("attn_mask");
    Term scores = query_.times(key_.transposed()) * scale();
    if (op_.flag("is_causal")) {
      const auto places = [&](const Term& tokens) { return op_.builder.iota(tokens.size(2), c10::kFloat); };
      scores = where(map(less_equal, op_.term(places(key_)), op_.term(places(query_).unsqueezed(1))), scores, never);
    }
    if (is_masked) scores = scores + op_["attn_mask"];
    // A row that is masked throughout has weights of 0.
    Term top = scores.largest(dim_bit(3));
    if (is_masked) top = where(map(equal, top, never), 0, top);
    const Term powers = map(exp, scores - top);
    Term sum = powers.sum(dim_bit(3));
    if (is_masked) sum = where(map(equal, sum, 0), 1, sum);
    return {powers * (1 / sum), top + map(log, sum)};
  }

  Op op_;
  Term query_, key_, value_;
};

inline Layouts attention_sizes(Args args) {
  const Sizes& query = args.view("query").sizes;
  return shapes({{query[0], query[1], query[2], args.view("value").sizes[3]}, {query[0], query[1], query[2]}});
}

/// For an export, which takes a recurrent layer whole.
inline Layouts recurrent_sizes(Args args) {
  const Sizes& state = args.views("hx").front()->sizes;
  Sizes sequence = args.view("input").sizes;
  sequence.back() = state.back() * (args.flag("bidirectional") ? 2 : 1);
  return shapes({sequence, state, state});
}

inline Rows products() {
  Rows rows{
      {"mm", product_sizes, product},
      {"bmm", product_sizes, product},
      {"mv", product_sizes, product},
      {"dot", product_sizes, product},
      {"addmm", product_sizes, product_plus, takes_numbers},
      {"baddbmm", product_sizes, product_plus, takes_numbers},
      {"addmv", product_sizes},
      {"_scaled_dot_product_flash_attention_for_cpu", attention_sizes, [](Op op) { return Attention{op}.forward(); }},
      {"_scaled_dot_product_flash_attention_for_cpu_backward",
       [](Args args) { return shapes({args.view("query").sizes, args.view("key").sizes, args.view("value").sizes}); },
       [](Op op) { return Attention{op}.backward(); }},
  };
  add_rows(rows, {"gru", "lstm"}, recurrent_sizes, consults_switches);
  add_rows(rows, {"rnn_relu", "rnn_tanh", "scaled_dot_product_attention"}, nullptr, consults_switches);
  add_rows(rows, {"gru.data", "lstm.data", "rnn_relu.data", "rnn_tanh.data"}, nullptr,
           uses_pointers);  // packed sequences
  return rows;
}

}  // namespace fulmen::detail::graph::ops
