#pragma once

#include <cstddef>
#include <optional>
#include <utility>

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

  /// Those of a backward operation's results that its `output_mask` asks for.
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

}  // namespace fulmen::detail::graph
