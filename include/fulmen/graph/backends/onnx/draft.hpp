#pragma once

// An ONNX graph in plain types, and a notation for building one.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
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
  [[nodiscard]] Wire reshaped(Sizes sizes) const;
  [[nodiscard]] Wire expanded(const Sizes& sizes) const;

  /// For an operator whose result has another type than its first input.
  [[nodiscard]] Wire typed(c10::ScalarType other) const { return {draft, id, other}; }
  [[nodiscard]] Wire cast(c10::ScalarType to) const {
    return to == type ? *this : then("Cast", {}, {{"to", to}}).typed(to);
  }
  [[nodiscard]] Wire unsqueezed(c10::IntArrayRef dims) const { return then("Unsqueeze", {integers(dims)}); }
  [[nodiscard]] Wire permuted(Integers order) const {
    return std::ranges::is_sorted(order) ? *this : then("Transpose", {}, {{"perm", std::move(order)}});
  }
  /// Without `dims`, over all.
  [[nodiscard]] Wire reduced(std::string_view op, c10::IntArrayRef dims, bool keeps) const {
    return then(op, dims.empty() ? std::vector<Wire>{} : std::vector{integers(dims)}, {{"keepdims", Index{keeps}}});
  }
};

struct Branch;

struct Operator {
  std::string type;
  std::vector<std::size_t> inputs;  ///< `none` for an optional one that is left out.
  std::vector<std::size_t> outputs;
  Attributes attributes;
  std::string origin;            ///< LibTorch's operation.
  std::vector<Branch> branches;  ///< Of an `If`.
};

struct Branch {
  std::vector<Operator> operators{};
  std::vector<Wire> results{};
};

struct Draft {
  struct Constant {
    std::size_t id;
    at::Tensor contents;
  };

  std::vector<Constant> constants{};
  std::vector<Operator> operators{};
  std::size_t wires = 0;
  std::string origin{};  ///< Of what is added next.

  /// Forgets the sizes computed so far, which another branch cannot see. `symbol` gives a symbol's value, in shape [1].
  void use_symbols(std::function<Wire(std::size_t)> symbol) {
    symbol_ = std::move(symbol);
    sizes_.clear();
  }

  /// Equal constants are stored once.
  Wire constant(at::Tensor contents) {
    std::vector<Constant>& similar = constants_by_hash_[std::hash<std::string_view>{}(bytes_of(contents))];
    const auto found = std::ranges::find_if(similar, [&](const Constant& each) {
      return each.contents.dtype() == contents.dtype() && each.contents.sizes() == contents.sizes() &&
             bytes_of(each.contents) == bytes_of(contents);
    });
    if (found != similar.end()) return {this, found->id, contents.scalar_type()};
    constants.push_back(similar.emplace_back(Constant{wires, contents}));
    return {this, wires++, contents.scalar_type()};
  }
  Wire number(const c10::Scalar& value, c10::ScalarType type) { return constant(at::scalar_tensor(value, type)); }
  Wire integers(c10::IntArrayRef values) { return constant(at::tensor(values, at::kLong)); }

  /// A tensor of shape [1] that holds the size at run time.
  Wire size(const Size& size);
  Wire sizes(const Sizes& sizes);
  Wire number(const Size& value) {
    return value.is_constant() ? number(value.value(), c10::kLong) : size(value).then("Squeeze");
  }

  /// The results have the type of the first input.
  std::vector<Wire> add(std::string_view type, const std::vector<Wire>& given, Attributes attributes,
                        std::size_t count = 1) {
    Operator& added = operators.emplace_back(Operator{std::string{type}, {}, {}, std::move(attributes), origin, {}});
    for (const Wire& wire : given) added.inputs.push_back(wire.id);
    std::vector<Wire> results;
    while (results.size() < count) results.push_back({this, added.outputs.emplace_back(wires++), given.front().type});
    return results;
  }

  static std::string_view bytes_of(const at::Tensor& contents) {
    return {static_cast<const char*>(contents.const_data_ptr()), contents.nbytes()};
  }

 private:
  std::function<Wire(std::size_t)> symbol_;
  std::map<std::string, Wire> sizes_;
  std::unordered_map<std::size_t, std::vector<Constant>> constants_by_hash_;
};

inline Wire Wire::then(std::string_view op, const std::vector<Wire>& others, Attributes attributes) const {
  std::vector<Wire> all{*this};
  all.insert(all.end(), others.begin(), others.end());
  return draft->add(op, all, std::move(attributes)).front();
}
inline Wire Wire::number(double value) const { return draft->number(value, type); }
inline Wire Wire::integers(c10::IntArrayRef values) const { return draft->integers(values); }
inline Wire Wire::expanded(const Sizes& sizes) const { return then("Expand", {draft->sizes(sizes)}); }

/// One size that varies is left to ONNX, which keeps the shape a constant.
inline Wire Wire::reshaped(Sizes sizes) const {
  if (std::ranges::count(sizes, false, &Size::is_constant) == 1)
    *std::ranges::find(sizes, false, &Size::is_constant) = -1;
  return then("Reshape", {draft->sizes(sizes)},
              sizes.are_constant() ? Attributes{} : Attributes{{"allowzero", Index{1}}});
}

inline Wire operator+(const Wire& a, const Wire& b) { return a.then("Add", {b}); }
inline Wire operator-(const Wire& a, const Wire& b) { return a.then("Sub", {b}); }
inline Wire operator*(const Wire& a, const Wire& b) { return a.then("Mul", {b}); }
inline Wire operator/(const Wire& a, const Wire& b) { return a.then("Div", {b}); }
inline Wire operator+(const Wire& a, double b) { return a + a.number(b); }
inline Wire where(const Wire& condition, const Wire& a, const Wire& b) {
  return condition.then("Where", {a, b}).typed(a.type);
}

inline Wire Draft::size(const Size& size) {
  if (size.is_constant()) return integers({size.value()});
  if (const auto known = sizes_.find(size.text()); known != sizes_.end()) return known->second;
  const auto wire = [&](std::size_t id) { return Wire{this, id, c10::kLong}; };
  const Wire made = wire(size.computed_in({
      .constant = [&](Index value) { return integers({value}).id; },
      .symbol = [&](std::size_t symbol) { return symbol_(symbol).id; },
      .sum = [&](std::size_t a, std::size_t b) { return (wire(a) + wire(b)).id; },
      .product = [&](std::size_t a, std::size_t b) { return (wire(a) * wire(b)).id; },
      .quotient =
          [&](std::size_t a, std::size_t b) {
            const Wire divisor = wire(b).then("Max", {integers({1})});
            return ((wire(a) - wire(a).then("Mod", {divisor})) / divisor).id;
          },
  }));
  return sizes_[size.text()] = made;
}

inline Wire Draft::sizes(const Sizes& sizes) {
  if (sizes.are_constant()) return integers(sizes.values());
  std::vector<Wire> each;
  for (const Size& own : sizes) each.push_back(size(own));
  return each.size() == 1 ? each[0] : add("Concat", each, {{"axis", Index{0}}}).front();
}

/// 0, 1, ... up to `count`.
inline Wire range_up_to(Draft& draft, const Size& count) {
  return draft.number(0, c10::kLong).then("Range", {draft.number(count), draft.number(1, c10::kLong)});
}

}  // namespace fulmen::detail::graph::onnx
