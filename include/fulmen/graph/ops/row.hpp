#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ScalarOps.h>
#include <ATen/ops/result_type.h>

#include <fulmen/graph/decompose/expansions.hpp>

namespace fulmen::detail::graph {

/// One of LibTorch's operations, as a rule sees it.
class Operation : public NamedArguments {
 public:
  Operation(Builder& builder, const Node& call) : NamedArguments{call}, builder{builder} {}

  Builder& builder;

  [[nodiscard]] const View& result() const { return node.writes.front(); }

  /// A tensor or a number, in the type of the result.
  [[nodiscard]] Term operator[](Name name) const { return as(name, result().type); }

  [[gnu::noinline]] Term as(Name name, c10::ScalarType type) const {
    if (is_tensor(name)) return own(name).to(type);
    const std::vector<Size>& sizes = argument(name).sizes;
    if (sizes.size() == 2) return (term(builder.count(sizes[0], c10::kDouble)) / sizes[1]).to(type);
    if (sizes.size() == 1) return term(builder.count(sizes[0], type));
    return term(builder.number(option(name).toScalar(), type, link(name)));
  }

  /// A tensor, in the type that it has. LibTorch lets only copies see one that is lazily negated.
  [[nodiscard]] Term own(Name name) const {
    View given = view(name);
    return std::exchange(given.is_negative, false) ? term(given) * -1 : term(given);
  }

  /// The type to which LibTorch promotes two arguments.
  [[nodiscard]] c10::ScalarType common_type(Name first, Name second) const {
    const auto layout_only = [&](Name name) {
      return is_tensor(name) ? view(name).over(borrowed_storage(nullptr, 0, c10::kCPU))
                             : at::native::wrapped_scalar_tensor(argument(name).value.toScalar());
    };
    return at::result_type(layout_only(first), layout_only(second));
  }

  /// `x` times a factor that is mostly 1.
  [[nodiscard]] Term scaled(const Term& x, Name factor) const { return is(factor, 1) ? x : x * (*this)[factor]; }

  /// Those of a backward operation's results that its `output_mask` asks for. Each maker builds one.
  template <class... Makers>
  [[nodiscard]] Terms wanted(const Makers&... makers) const {
    const c10::List<bool> mask = option("output_mask").toBoolList();
    Terms terms;
    std::size_t i = 0;
    ((mask[i++] ? terms.push_back(makers()) : void()), ...);
    return terms;
  }

  [[nodiscard]] Term term(View view) const { return {&builder, std::move(view)}; }
  [[nodiscard]] Term number(double value) const { return term(builder.number(value, result().type)); }
};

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
  allocates = 1U << 4U,          ///< It only allocates, as `empty` does.
  asks_shape = 1U << 5U,         ///< It answers from shapes and types alone.
  data_dependent = 1U << 6U,     ///< The size of its result depends on values.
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
