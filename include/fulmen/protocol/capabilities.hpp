#pragma once

#include <concepts>
#include <type_traits>

#include <fulmen/protocol/accelerator.hpp>
#include <fulmen/protocol/precision.hpp>
#include <fulmen/protocol/strategy.hpp>

namespace fulmen {

// [capabilities]
/// What a policy allows, published as `static constexpr Capabilities capabilities{...}`.
struct Capabilities {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool accumulates_gradients = false;  ///< It does `accumulate_grad_batches` itself, so the loop does not.
  bool accumulation_schedule = true;   ///< It allows an `AccumulationSchedule`.
  bool closures = true;                ///< It allows optimizers that call their closure repeatedly, as LBFGS does.
  bool differentiates = false;         ///< Its training step runs backward, so the loss may be detached and a list.
  bool gradient_clipping = true;       ///< It allows `gradient_clip_val`.
  bool manual_optimization = true;     ///< It allows `automatic_optimization = false`.
  bool replays_backward = false;       ///< It takes over `backward` only to make the gradients, and edits none.
  bool several_devices = false;        ///< It makes use of `devices` above 1.
  bool several_optimizers = true;      ///< It allows more than one optimizer.
  bool shards_state = false;           ///< Each rank has the gradients and optimizer state of only some parameters.
};
// [/capabilities]

namespace detail {

template <class Policy>
constexpr Capabilities capabilities_of() {
  if constexpr (requires { Policy::capabilities; }) {
    return Policy::capabilities;
  } else {
    return {};
  }
}

/// What one policy does is done, and what one forbids is forbidden.
template <class... Policies>
inline constexpr Capabilities joint_capabilities{
    .accumulates_gradients = (capabilities_of<Policies>().accumulates_gradients || ...),
    .accumulation_schedule = (capabilities_of<Policies>().accumulation_schedule && ...),
    .closures = (capabilities_of<Policies>().closures && ...),
    .differentiates = (capabilities_of<Policies>().differentiates || ...),
    .gradient_clipping = (capabilities_of<Policies>().gradient_clipping && ...),
    .manual_optimization = (capabilities_of<Policies>().manual_optimization && ...),
    .replays_backward = (capabilities_of<Policies>().replays_backward || ...),
    .several_devices = (capabilities_of<Policies>().several_devices || ...),
    .several_optimizers = (capabilities_of<Policies>().several_optimizers && ...),
    .shards_state = (capabilities_of<Policies>().shards_state || ...),
};

template <class A, class P>
concept RefusesType = std::same_as<std::bool_constant<A::supports(P::compute_type)>, std::false_type>;

template <class Policy, class A, class S, class P>
concept RefusesCompany = std::same_as<std::bool_constant<Policy::template works_with<A, S, P>>, std::false_type>;

}  // namespace detail

/// Whether the three are an accelerator, a strategy and a precision that accept each other. It compiles for any types.
template <class A, class S, class P>
inline constexpr bool compatible_v =
    Accelerator<A> && Strategy<S> && Precision<P> && !detail::RefusesType<A, P> &&
    !detail::RefusesCompany<A, A, S, P> && !detail::RefusesCompany<S, A, S, P> && !detail::RefusesCompany<P, A, S, P>;

}  // namespace fulmen
