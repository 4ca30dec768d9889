#pragma once

// The notation of the rules: arithmetic on terms appends primitives to a graph.

#include <concepts>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/graph/decompose/builder.hpp>

namespace fulmen::detail::graph {

/// A view of a value, and the builder to which arithmetic on it appends.
struct Term {
  Builder* builder;
  View view;

  [[nodiscard]] const Size& size(Index d) const { return view.sizes[view.wrap(d)]; }
  [[nodiscard]] Term as(View other) const { return {builder, std::move(other)}; }
  [[nodiscard]] Term to(c10::ScalarType type) const { return as(builder->converted(view, type)); }
  [[nodiscard]] Term transposed() const { return as(view.transposed()); }
  [[nodiscard]] Term expanded(const Sizes& sizes) const { return as(view.expanded(sizes)); }
  [[nodiscard]] Term reshaped(const Sizes& sizes) const { return as(builder->reshaped(view, sizes)); }
  [[nodiscard]] Term permuted(const DimOrder& dims) const { return as(view.permuted(dims)); }
  [[nodiscard]] Term arranged(const DimOrder& order) const { return as(builder->arranged(view, order)); }
  [[nodiscard]] Term channels_last() const {
    return builder->target.is_strided ? arranged(channels_last_order(view.dim())) : *this;
  }
  /// A number of its type.
  [[nodiscard]] Term number(double value) const { return as(builder->number(value, view.type)); }

  [[nodiscard]] Term times(const Term& matrix) const { return as(builder->product(view, matrix.view)); }
  [[nodiscard]] Term sum(Dims dims) const { return as(builder->reduce(Primitive::reduce_sum, view, dims)); }
  [[nodiscard]] Term largest(Dims dims) const { return as(builder->reduce(Primitive::reduce_max, view, dims)); }
  [[nodiscard]] Term smallest(Dims dims) const { return as(builder->reduce(Primitive::reduce_min, view, dims)); }

  /// How many elements a reduction folds into each result.
  [[nodiscard]] Size count(Dims dims) const {
    Size product = 1;
    for (std::size_t d = 0; d < view.dim(); ++d) product = (dims & dim_bit(d)) != 0 ? product * view.sizes[d] : product;
    return product;
  }

  /// The first element along each of these dimensions.
  [[nodiscard]] Term first(Dims dims) const {
    View part = view;
    for (std::size_t d = 0; d < view.dim(); ++d) part.sizes[d] = (dims & dim_bit(d)) != 0 ? 1 : view.sizes[d];
    return as(part);
  }
};

using Terms = std::vector<Term>;

/// A term, or a number or a size that takes the type of the terms beside it.
struct Operand {
  // NOLINTBEGIN(*-explicit-*): rules mix them freely
  Operand(const Term& given) : term{&given} {}
  Operand(const Size& given) : size{&given} {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number given) : number{static_cast<double>(given)} {}
  // NOLINTEND(*-explicit-*)

  const Term* term = nullptr;
  const Size* size = nullptr;
  double number = 0;
};

/// A primitive in terms of simpler ones, if it has such a form. expansions.hpp defines it.
inline std::optional<Term> expansion_of(Primitive primitive, const Terms& x);

/// An elementwise primitive. One operand at least is a term, beside the condition of `select`.
[[gnu::noinline]] inline Term map(Primitive primitive,
                                  std::initializer_list<Operand> operands) {  // NOLINT(misc-no-recursion)
  const Term* last = nullptr;
  for (const Operand& operand : operands) last = operand.term != nullptr ? operand.term : last;
  Builder& builder = *last->builder;
  const c10::ScalarType type = last->view.type;
  std::vector<View> views;
  for (const Operand& operand : operands) {
    if (operand.term != nullptr) {
      views.push_back(operand.term->view);
    } else {
      views.push_back(operand.size != nullptr ? builder.count(*operand.size, type)
                                              : builder.number(operand.number, type));
    }
  }
  if (type == c10::kBool) {  // as LibTorch has it
    if (primitive == Primitive::add || primitive == Primitive::maximum) primitive = Primitive::logical_or;
    if (primitive == Primitive::multiply || primitive == Primitive::minimum) primitive = Primitive::logical_and;
  }
  if (!builder.supports(primitive, views)) {
    Terms terms;
    for (const View& view : views) terms.push_back({&builder, view});
    if (std::optional<Term> expanded = expansion_of(primitive, terms)) return *std::move(expanded);
  }
  return {&builder, builder.map(primitive, std::move(views))};
}

template <std::convertible_to<Operand>... Operands>
Term map(Primitive primitive, const Operands&... operands) {
  return map(primitive, {Operand{operands}...});
}

template <class A, class B>
concept HasTerm = std::same_as<A, Term> || std::same_as<B, Term>;

template <class A, HasTerm<A> B>
Term operator+(const A& a, const B& b) {
  return map(Primitive::add, a, b);
}
template <class A, HasTerm<A> B>
Term operator-(const A& a, const B& b) {
  return map(Primitive::subtract, a, b);
}
template <class A, HasTerm<A> B>
Term operator*(const A& a, const B& b) {
  return map(Primitive::multiply, a, b);
}
template <class A, HasTerm<A> B>
Term operator/(const A& a, const B& b) {
  return map(Primitive::divide, a, b);
}

inline Term where(const Term& condition, const Operand& a, const Operand& b) {
  return map(Primitive::select, {condition, a, b});
}

/// 0, 1, 2 and so on.
inline Term counting(Builder& builder, const Size& count, c10::ScalarType type = c10::kLong) {
  return {&builder, builder.iota(count, type)};
}

inline Term mean(const Term& x, Dims dims) { return x.sum(dims) / x.count(dims); }

}  // namespace fulmen::detail::graph
