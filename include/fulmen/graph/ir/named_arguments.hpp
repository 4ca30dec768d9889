#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph {

/// A set of dimensions, a bit for each.
using Dims = std::uint64_t;

inline constexpr Dims all_dims = ~Dims{0};
constexpr Dims dim_bit(std::size_t d) { return Dims{1} << d; }

/// The arguments of a `call`, by the names that LibTorch's schema gives them.
class NamedArguments {
 public:
  using Name = std::string_view;

  explicit NamedArguments(const Node& node) : node{node} {}

  const Node& node;

  [[nodiscard]] std::string_view overload() const { return node.invocation->op.operator_name().overload_name; }

  /// Whether this overload has the argument, and it is given.
  [[gnu::noinline]] bool has(Name name) const {
    if (position_of(node.invocation->op, name) == none) return false;
    const Argument& given = argument(name);
    return given.kind == Argument::Kind::plain ? !given.value.isNone()
                                               : given.kind != Argument::Kind::tensor || given.tensors[0] != none;
  }
  [[nodiscard]] bool is_tensor(Name name) const { return argument(name).kind == Argument::Kind::tensor; }

  [[gnu::noinline]] const View& view(Name name) const { return node.reads.at(argument(name).tensors[0]); }

  /// A list of tensors, with null for each that is undefined.
  [[nodiscard]] std::vector<const View*> views(Name name) const {
    std::vector<const View*> all;
    for (const std::size_t read : argument(name).tensors) all.push_back(read == none ? nullptr : &node.reads[read]);
    return all;
  }

  /// An argument that is not a tensor. Any symbols in it are pinned.
  [[gnu::noinline]] const c10::IValue& option(Name name) const {
    pin_sizes(argument(name).sizes);
    return argument(name).value;
  }
  [[nodiscard]] Index integer(Name name) const { return option(name).toInt(); }
  [[nodiscard]] double real(Name name) const { return option(name).toScalar().toDouble(); }
  /// False if this overload lacks it.
  [[nodiscard]] bool flag(Name name) const { return has(name) && option(name).toBool(); }

  [[gnu::noinline]] Size size(Name name) const {
    const Argument& given = argument(name);
    return given.sizes.empty() ? Size{given.value.toInt()} : given.sizes.front();
  }

  [[gnu::noinline]] Sizes sizes(Name name) const {
    const Argument& given = argument(name);
    if (given.sizes.empty()) return Sizes{given.value.toDimVector()};
    Sizes all;
    all.append(given.sizes.begin(), given.sizes.end());
    return all;
  }

  /// A list with an entry for each of `count` dimensions, which LibTorch lets one entry stand for.
  [[nodiscard]] std::vector<Index> each(Name name, std::size_t count) const {
    const std::vector<Index> given = option(name).toIntVector();
    return given.size() == 1 ? std::vector(count, given[0]) : given;
  }

  /// Whether an argument is this number, and will stay so.
  [[gnu::noinline]] bool is(Name name, double number) const {
    const Argument& given = argument(name);
    if (given.sizes.size() == 1) return std::trunc(number) == number && given.sizes[0] == static_cast<Index>(number);
    return (given.value.isInt() || given.value.isDouble() || given.value.isBool()) && !link(name) &&
           real(name) == number;
  }

  /// How a number follows from one of the step's, if it changes from step to step.
  [[nodiscard]] std::optional<Link> link(Name name) const { return node.link_of(position(name)); }

  /// The dimensions of `of` that the argument "dim" names. None means all.
  [[gnu::noinline]] Dims dims(const View& of) const {
    if (!has("dim")) return all_dims;
    if (option("dim").isInt()) return dim_bit(of.wrap(integer("dim")));
    Dims named = 0;
    for (const Index d : option("dim").toDimVector()) named |= dim_bit(of.wrap(d));
    return named == 0 ? all_dims : named;
  }

  [[nodiscard]] const Argument& argument(Name name) const { return node.invocation->arguments[position(name)]; }

 private:
  [[gnu::noinline]] std::size_t position(Name name) const {
    const std::size_t found = position_of(node.invocation->op, name);
    if (found == none) refuse("{} has no argument named {} in this LibTorch", name_of(node.invocation->op), name);
    return found;
  }
};

}  // namespace fulmen::detail::graph
