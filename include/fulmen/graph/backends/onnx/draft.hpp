#pragma once

// An ONNX graph in plain types, and a notation for building one.

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

#include <fulmen/graph/ir/view.hpp>

namespace fulmen::detail::graph::onnx {

using Integers = std::vector<Index>;
using Attribute = std::variant<Index, float, Integers, std::string, c10::ScalarType>;
using Attributes = std::map<std::string, Attribute>;

/// A draft is for one batch size, so its sizes are constants.
inline Integers integers_of(const Sizes& sizes) { return c10::IntArrayRef{sizes.values()}.vec(); }

struct Draft;

/// One tensor of a draft.
struct Wire {
  Draft* draft = nullptr;
  std::size_t id = none;
  c10::ScalarType type = c10::kFloat;

  /// The result of an operator that takes this and then `others`, and has this type.
  [[nodiscard]] Wire then(std::string_view op, const std::vector<Wire>& others = {}, Attributes attributes = {}) const;
  [[nodiscard]] Wire number(double value) const;
  [[nodiscard]] Wire integers(c10::IntArrayRef values) const;

  /// For an operator whose result has another type than its first input.
  [[nodiscard]] Wire typed(c10::ScalarType other) const { return {draft, id, other}; }
  [[nodiscard]] Wire cast(c10::ScalarType to) const {
    return to == type ? *this : then("Cast", {}, {{"to", to}}).typed(to);
  }
  [[nodiscard]] Wire reshaped(c10::IntArrayRef sizes) const { return then("Reshape", {integers(sizes)}); }
  [[nodiscard]] Wire expanded(c10::IntArrayRef sizes) const { return then("Expand", {integers(sizes)}); }
  [[nodiscard]] Wire unsqueezed(c10::IntArrayRef dims) const { return then("Unsqueeze", {integers(dims)}); }
  [[nodiscard]] Wire permuted(Integers order) const {
    return std::ranges::is_sorted(order) ? *this : then("Transpose", {}, {{"perm", std::move(order)}});
  }
  [[nodiscard]] Wire sliced(c10::IntArrayRef dims, c10::IntArrayRef starts, c10::IntArrayRef ends) const {
    return then("Slice", {integers(starts), integers(ends), integers(dims)});
  }
  /// Without `dims`, over all.
  [[nodiscard]] Wire reduced(std::string_view op, c10::IntArrayRef dims, bool keeps) const {
    return then(op, dims.empty() ? std::vector<Wire>{} : std::vector{integers(dims)}, {{"keepdims", Index{keeps}}});
  }
};

struct Draft {
  struct Operator {
    std::string type;
    std::vector<std::size_t> inputs;  ///< `none` for an optional one that is left out.
    std::vector<std::size_t> outputs;
    Attributes attributes;
    std::string origin;  ///< LibTorch's operation.

    friend bool operator==(const Operator&, const Operator&) = default;
  };
  struct Constant {
    std::size_t id;
    at::Tensor contents;
    std::string origin;
  };
  struct Port {
    std::size_t id;
    c10::ScalarType type;
    Integers sizes;  ///< `batch` and `unknown` stand for sizes that vary.
  };
  static constexpr Index batch = -1;
  static constexpr Index unknown = -2;

  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Constant> constants{};
  std::vector<Operator> operators{};
  std::size_t wires = 0;
  Index computed_bytes = 0;  ///< What tracing it took.
  std::string origin{};      ///< Of what is added next.

  Wire constant(at::Tensor contents) {
    const Wire wire{this, wires++, contents.scalar_type()};
    constants.push_back({wire.id, std::move(contents), origin});
    return wire;
  }
  Wire number(const c10::Scalar& value, c10::ScalarType type) { return constant(at::scalar_tensor(value, type)); }

  /// The results have the type of the first input.
  std::vector<Wire> add(std::string_view type, const std::vector<Wire>& given, Attributes attributes,
                        std::size_t count = 1) {
    Operator& added = operators.emplace_back(Operator{std::string{type}, {}, {}, std::move(attributes), origin});
    for (const Wire& wire : given) added.inputs.push_back(wire.id);
    std::vector<Wire> results;
    while (results.size() < count) results.push_back({this, added.outputs.emplace_back(wires++), given.front().type});
    return results;
  }
};

inline Wire Wire::then(std::string_view op, const std::vector<Wire>& others, Attributes attributes) const {
  std::vector<Wire> all{*this};
  all.insert(all.end(), others.begin(), others.end());
  return draft->add(op, all, std::move(attributes)).front();
}
inline Wire Wire::number(double value) const { return draft->number(value, type); }
inline Wire Wire::integers(c10::IntArrayRef values) const { return draft->constant(at::tensor(values, at::kLong)); }

inline Wire operator+(const Wire& a, const Wire& b) { return a.then("Add", {b}); }
inline Wire operator-(const Wire& a, const Wire& b) { return a.then("Sub", {b}); }
inline Wire operator*(const Wire& a, const Wire& b) { return a.then("Mul", {b}); }
inline Wire operator/(const Wire& a, const Wire& b) { return a.then("Div", {b}); }
inline Wire operator+(const Wire& a, double b) { return a + a.number(b); }
inline Wire where(const Wire& condition, const Wire& a, const Wire& b) {
  return condition.then("Where", {a, b}).typed(a.type);
}

/// 0, 1, ... up to `count`.
inline Wire counting(Draft& draft, Index count) {
  return draft.number(0, c10::kLong).then("Range", {draft.number(count, c10::kLong), draft.number(1, c10::kLong)});
}

}  // namespace fulmen::detail::graph::onnx
