#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <variant>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen {
namespace detail {

template <class T>
using AsVariant = std::conditional_t<Specializes<T, std::variant>, T, std::variant<T>>;

/// Has the type that `Function` returns for the first compatible combination from number `n` on.
template <class Function, class As, class Ss, class Ps, std::size_t n = 0>
auto first_compatible_result() {
  constexpr std::size_t strategies = std::variant_size_v<Ss>;
  constexpr std::size_t precisions = std::variant_size_v<Ps>;
  if constexpr (n == std::variant_size_v<As> * strategies * precisions) {
    static_assert(sizeof(As) == 0,
                  "fulmen: none of these policies work together. Pass an accelerator, a strategy and a precision, "
                  "in that order.");
    return std::type_identity<void>{};
  } else {
    using A = std::variant_alternative_t<n / (strategies * precisions), As>;
    using S = std::variant_alternative_t<n / precisions % strategies, Ss>;
    using P = std::variant_alternative_t<n % precisions, Ps>;
    if constexpr (compatible_v<A, S, P>) {
      return std::type_identity<std::invoke_result_t<Function&, A, S, P>>{};
    } else {
      return first_compatible_result<Function, As, Ss, Ps, n + 1>();
    }
  }
}

}  // namespace detail

/// Calls `function(accelerator, strategy, precision)` with policies chosen at run time. Each argument is a policy or a
/// variant of policies. Only compatible combinations are instantiated, and the others throw `MisconfigurationError`.
template <class Function, class As, class Ss, class Ps>
decltype(auto) visit_policies(Function&& function, As accelerator, Ss strategy, Ps precision) {
  using detail::AsVariant;
  using Result =
      typename decltype(detail::first_compatible_result<Function, AsVariant<As>, AsVariant<Ss>, AsVariant<Ps>>())::type;
  const auto call = [&]<class A, class S, class P>(A&& a, S&& s, P&& p) -> Result {
    if constexpr (compatible_v<A, S, P>) {
      return function(std::forward<A>(a), std::forward<S>(s), std::forward<P>(p));
    } else {
      detail::misconfigured("[visit_policies] {}, {} and {} do not work together. Choose another combination.",
                            detail::type_name<A>(), detail::type_name<S>(), detail::type_name<P>());
    }
  };
  return std::visit(call, AsVariant<As>{std::move(accelerator)}, AsVariant<Ss>{std::move(strategy)},
                    AsVariant<Ps>{std::move(precision)});
}

}  // namespace fulmen
