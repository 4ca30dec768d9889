#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <type_traits>

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>

// The three kinds of policy, and which of them work together.

namespace fulmen {

/// Decides where tensors live.
template <class T>
concept Accelerator = requires(const T& accelerator, int local_rank) {
  { accelerator.device(local_rank) } -> std::same_as<c10::Device>;
};

/// How much of the hardware an accelerator uses.
struct AcceleratorOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count devices = 1;  ///< More than one needs a strategy that spreads the work.
};

/// Decides how a step is spread over devices and processes.
template <class T>
concept Strategy = requires(const T& strategy) {
  { strategy.global_rank() } -> std::convertible_to<int>;
  { strategy.world_size() } -> std::convertible_to<int>;
};

/// Decides number formats. It may take over backward, the optimizer step and clipping.
template <class T>
concept Precision = requires { std::integral_constant<c10::ScalarType, T::compute_type>{}; };

/// The bits that a precision policy computes with. They are its `precision`, or else 32.
template <Precision P>
inline constexpr int precision_v = 32;

template <Precision P>
  requires requires { P::precision; }
inline constexpr auto precision_v<P> = P::precision;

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

inline int checked_devices(std::string_view accelerator, const AcceleratorOptions& options) {
  OptionChecks{accelerator}.within("devices", options.devices, 1, 1024);
  return static_cast<int>(options.devices);
}

template <class S>
int local_rank_of(const S& strategy) {
  if constexpr (requires { strategy.local_rank(); }) {
    return strategy.local_rank();
  } else {
    return strategy.global_rank();
  }
}

/// The GPU that a strategy or a communicator is bound to, if any.
template <class S>
std::optional<int> device_index_of([[maybe_unused]] const S& strategy) {
  if constexpr (requires { strategy.device_index(); }) {
    return strategy.device_index();
  } else {
    return std::nullopt;
  }
}

/// A `local_rank` that is not const would silently be passed over.
template <class S>
constexpr auto audit_local_rank() {
  static_assert(
      !requires(S& own) { own.local_rank(); } || requires(const S& own) { own.local_rank(); },
      "fulmen: the strategy's local_rank must be const. Declare `int local_rank() const`.");
  return true;
}

template <class Policy>
constexpr Capabilities capabilities_of() {
  if constexpr (requires { Policy::capabilities; }) {
    return Policy::capabilities;
  } else {
    return {};
  }
}

/// The policies together do whatever one of them does, and allow only what all of them allow.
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

/// Whether an accelerator, a strategy and a precision accept each other. It compiles for any types.
template <class A, class S, class P>
inline constexpr bool compatible_v =
    Accelerator<A> && Strategy<S> && Precision<P> && !detail::RefusesType<A, P> &&
    !detail::RefusesCompany<A, A, S, P> && !detail::RefusesCompany<S, A, S, P> && !detail::RefusesCompany<P, A, S, P>;

}  // namespace fulmen
