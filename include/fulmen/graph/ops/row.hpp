#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <fulmen/graph/decompose/operation.hpp>

namespace fulmen::detail::graph {

using Layouts = std::vector<View>;

/// The sizes of an operation's results, from those of its arguments, in the order of its schema. A view gives its
/// strides and offset too. Results that are empty or have no dimensions may be left out at the end. If it returns too
/// few, or an operation has no such rule, a recording holds only for the present sizes of the arguments.
using SizeRule = Layouts (*)(const NamedArguments&);

/// An operation in primitives: a term for each tensor that it writes to and then each that it returns, or none to
/// leave it whole. A term may lack dimensions of size 1, be flattened, be broadcast, or have another type.
using Rule = Terms (*)(const Operation&);

/// What an operation's schema and tags do not tell.
enum Trait : std::uint16_t {
  exact = 1U << 0U,              ///< Its rule gives LibTorch's bits.
  takes_numbers = 1U << 1U,      ///< Its numbers decide no shape, so they may become inputs of a recording.
  takes_any_number = 1U << 2U,   ///< Likewise, and LibTorch has no special cases for them.
  takes_sizes = 1U << 3U,        ///< Its integers are sizes, although its schema calls them scalars.
  allocates = 1U << 4U,          ///< It does nothing else.
  asks_shape = 1U << 5U,         ///< It answers from shapes and types alone.
  data_dependent = 1U << 6U,     ///< The size of its result is.
  uses_pointers = 1U << 7U,      ///< It reads values through a pointer, between the kernels that it calls.
  draws_by_shape = 1U << 8U,     ///< Its random numbers depend on no tensor's values.
  swaps_memory = 1U << 9U,       ///< It gives a tensor other memory.
  for_files = 1U << 10U,         ///< Its rule serves only where LibTorch is not at hand.
  consults_switches = 1U << 11U  ///< LibTorch's global switches choose its kernel.
};

/// All that the engine knows of an operation. The form that works in place shares the row.
struct Row {
  std::string_view name;  ///< Without `aten::`. It may end in a dot and an overload, whose row then goes first.
  SizeRule sizes = nullptr;
  Rule rule = nullptr;
  unsigned traits = 0;
};

using Rows = std::vector<Row>;

/// Adds operations that have no rule.
inline void add_rows(Rows& rows, std::initializer_list<std::string_view> names, SizeRule sizes, unsigned traits = 0) {
  for (const std::string_view name : names) rows.push_back({name, sizes, nullptr, traits});
}

namespace ops {

using enum Primitive;
using Op = const Operation&;
using Args = const NamedArguments&;

inline Layouts shapes(std::initializer_list<Sizes> all) {
  Layouts layouts;
  for (const Sizes& sizes : all) layouts.push_back({.sizes = sizes});
  return layouts;
}

/// For results that have no dimensions.
inline Layouts scalars(Args /*args*/) { return shapes({{}}); }

inline Layouts broadcast(Args args) {
  Sizes all;
  for (const View& view : args.node.reads) all = broadcast_sizes(all, view.sizes);
  return shapes({all, all});
}

/// As the first tensor among the arguments.
inline Layouts like_first(Args args) { return shapes({args.node.reads.front().sizes, args.node.reads.front().sizes}); }
inline Layouts like_self(Args args) { return shapes({args.view("self").sizes}); }
inline Layouts given_size(Args args) { return shapes({args.sizes("size")}); }

/// The gradients of an input, a weight and a bias that is shaped as the weight. Only the first need be given.
inline Layouts like_input_and_weight(Args args) {
  const Sizes& input = args.view("input").sizes;
  return args.has("weight") ? shapes({input, args.view("weight").sizes, args.view("weight").sizes}) : shapes({input});
}

}  // namespace ops

}  // namespace fulmen::detail::graph
