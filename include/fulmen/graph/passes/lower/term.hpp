#pragma once

// The notation of the rules that replace LibTorch's operations: arithmetic on terms appends nodes to a graph.

#include <concepts>
#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/passes/lower/builder.hpp>

namespace fulmen::detail::graph {

struct Term {
  Builder* builder;
  View view;

  [[nodiscard]] Index size(Index d) const { return view.sizes[view.wrap(d)]; }
  [[nodiscard]] Term as(View other) const { return {builder, std::move(other)}; }
  [[nodiscard]] Term transposed() const { return as(view.transposed()); }
  [[nodiscard]] Term expanded(c10::IntArrayRef sizes) const { return as(view.expanded(sizes)); }
  [[nodiscard]] Term reshaped(c10::IntArrayRef sizes) const { return as(builder->contiguous(view).reshaped(sizes)); }

  [[nodiscard]] Term times(const Term& matrix) const { return as(builder->product(view, matrix.view)); }
  [[nodiscard]] Term sum(Dims dims) const { return as(builder->reduce(builder->kernels.sum, view, dims)); }
  [[nodiscard]] Term largest(Dims dims) const { return as(builder->reduce(builder->kernels.maximum, view, dims)); }
  [[nodiscard]] Term smallest(Dims dims) const { return as(builder->reduce(builder->kernels.minimum, view, dims)); }

  /// How many elements a reduction folds into each result.
  [[nodiscard]] Index count(Dims dims) const {
    Index product = 1;
    for (std::size_t d = 0; d < view.dim(); ++d) product *= (dims & dim_bit(d)) != 0 ? view.sizes[d] : 1;
    return product;
  }
};

using Terms = std::vector<Term>;

/// Each operand is a term or a number, and one at least is a term.
template <class... Operands>
Term map(Function function, const Operands&... operands) {
  Builder* builder = nullptr;
  const auto find_builder = [&]<class T>(const T& operand) {
    if constexpr (std::same_as<T, Term>) builder = operand.builder;
  };
  const auto view_of = [&]<class T>(const T& operand) {
    if constexpr (std::same_as<T, Term>) {
      return operand.view;
    } else {
      return builder->number(static_cast<double>(operand));
    }
  };
  (find_builder(operands), ...);
  return {builder, builder->map(function, {view_of(operands)...})};
}

template <class A, class B>
concept HasTerm = std::same_as<A, Term> || std::same_as<B, Term>;

template <class A, HasTerm<A> B>
Term operator+(const A& a, const B& b) {
  return map(Function::add, a, b);
}
template <class A, HasTerm<A> B>
Term operator-(const A& a, const B& b) {
  return map(Function::subtract, a, b);
}
template <class A, HasTerm<A> B>
Term operator*(const A& a, const B& b) {
  return map(Function::multiply, a, b);
}
template <class A, HasTerm<A> B>
Term operator/(const A& a, const B& b) {
  return map(Function::divide, a, b);
}

inline Term mean(const Term& x, Dims dims) { return x.sum(dims) / x.count(dims); }

/// For a rule that needs a contiguous tensor, where LibTorch also has a kernel for channels last.
inline bool is_worth_rearranging(const View& view) { return view.is_contiguous() || view.numel() <= Index{1} << 15U; }

/// One of LibTorch's operations, as a rule sees it. Arguments are known by their place in its schema.
class Operation {
 public:
  Operation(Builder& builder, const Node& node) : builder{builder}, node_{node} {}

  Builder& builder;

  [[nodiscard]] std::size_t arguments() const { return node_.invocation->arguments.size(); }
  [[nodiscard]] std::string_view overload() const { return node_.invocation->op.operator_name().overload_name; }
  [[nodiscard]] const View& result() const { return node_.writes.front(); }

  [[nodiscard]] bool has(std::size_t i) const {
    return argument(i).kind == Argument::Kind::plain ? !argument(i).value.isNone() : argument(i).tensors[0] != none;
  }

  /// A tensor, in the type that it has.
  [[nodiscard]] const View& view(std::size_t i) const { return node_.reads[argument(i).tensors[0]]; }

  /// A tensor or a number, as floats.
  [[nodiscard]] Term operator[](std::size_t i) const {
    if (argument(i).kind != Argument::Kind::plain) return term(builder.floats(view(i)));
    return term(builder.number(argument(i).value.toScalar().toDouble(), node_.link_of(i)));
  }

  [[nodiscard]] Terms list(std::size_t i) const {
    Terms terms;
    for (const std::size_t read : argument(i).tensors) terms.push_back(term(builder.floats(node_.reads[read])));
    return terms;
  }

  /// Whether an argument is this number, and will stay so.
  [[nodiscard]] bool is(std::size_t i, double number) const {
    return argument(i).value.isScalar() && !node_.link_of(i) && argument(i).value.toScalar().toDouble() == number;
  }

  /// An argument that is no tensor, and no number that may change.
  [[nodiscard]] const c10::IValue& option(std::size_t i) const { return argument(i).value; }

  /// A dimension of `x`, or a list of them in which none means all.
  [[nodiscard]] Dims dims(std::size_t i, const Term& x) const {
    if (option(i).isInt()) return dim_bit(x.view.wrap(option(i).toInt()));
    Dims dims = 0;
    if (has(i)) {
      for (const Index d : option(i).toDimVector()) dims |= dim_bit(x.view.wrap(d));
    }
    return dims == 0 ? all_dims : dims;
  }

  /// Those of a backward operation's results that its last argument asks for.
  template <class... Makers>
  [[nodiscard]] Terms wanted(const Makers&... makers) const {
    const c10::List<bool> mask = option(arguments() - 1).toBoolList();
    Terms terms;
    std::size_t i = 0;
    ((mask[i++] ? terms.push_back(makers()) : void()), ...);
    return terms;
  }

  [[nodiscard]] Term term(View view) const { return {&builder, std::move(view)}; }
  [[nodiscard]] Term number(double value) const { return term(builder.number(value)); }

 private:
  [[nodiscard]] const Argument& argument(std::size_t i) const { return node_.invocation->arguments[i]; }

  const Node& node_;
};

/// Gives a term for each tensor that the operation writes to and then each that it returns, or none to leave it to
/// LibTorch. A term may lack dimensions of size 1, be flattened, or be broadcast.
using Rule = Terms (*)(const Operation&);
using Rules = std::unordered_map<std::string_view, Rule>;

}  // namespace fulmen::detail::graph
