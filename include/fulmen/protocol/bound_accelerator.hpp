#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <c10/core/Stream.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/protocol/stack.hpp>
#include <fulmen/tensor/number.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// An accelerator bound to its strategy and precision. Its collectives work outside a run too; with one process, and
/// no policy that takes them over, they hand back what they were given.
template <class A, class S, class P>
class BoundAccelerator {
  // Otherwise these optional members would be passed over in silence.
  static_assert(
      !requires(A& own) { own.device_count(); } || requires(const A& own) { own.device_count(); },
      "fulmen: the accelerator's device_count must be const. Declare `int device_count() const`.");
  static_assert(
      !requires(A& own) { own.supports(c10::kFloat); } || requires { std::bool_constant<A::supports(c10::kFloat)>{}; },
      "fulmen: the accelerator's supports must be known at compile time. Declare `static constexpr bool "
      "supports(torch::ScalarType)`.");

 public:
  /// What the three policies allow together.
  static constexpr Capabilities capabilities = detail::joint_capabilities<A, S, P>;

  BoundAccelerator(A accelerator, S strategy, P precision)
      : accelerator_{std::move(accelerator)}, strategy_{std::move(strategy)}, precision_{std::move(precision)} {
    if (device_count() > 1 && !capabilities.several_devices) {
      detail::misconfigured(
          "[Trainer] devices = {} needs a strategy that uses several devices, but this one would "
          "leave all but one idle. Choose another strategy, or set devices to 1.",
          device_count());
    }
  }

  /// The accelerator itself.
  [[nodiscard]] A& policy() { return accelerator_; }
  [[nodiscard]] const A& policy() const { return accelerator_; }
  /// The strategy.
  [[nodiscard]] S& strategy() { return strategy_; }
  [[nodiscard]] const S& strategy() const { return strategy_; }
  /// The precision.
  [[nodiscard]] P& precision() { return precision_; }
  [[nodiscard]] const P& precision() const { return precision_; }

  /// The index of this process among all.
  [[nodiscard]] int global_rank() const { return strategy_.global_rank(); }
  /// The number of processes.
  [[nodiscard]] int world_size() const { return strategy_.world_size(); }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const { return detail::local_rank_of(strategy_); }
  /// The device of this process. A strategy whose communicator serves one GPU chooses that one.
  [[nodiscard]] c10::Device device() const {
    return accelerator_.device(detail::device_index_of(strategy_).value_or(local_rank()));
  }

  /// The devices that the accelerator was asked for.
  [[nodiscard]] int device_count() const {
    if constexpr (requires { accelerator_.device_count(); }) {
      return accelerator_.device_count();
    } else {
      return 1;
    }
  }

  /// Waits for all ranks. The name serves error messages.
  void barrier(std::string_view name = "") {
    forward<calls::barrier>([](std::string_view) {}, name);
  }

  /// The value that `source_rank` gave: a tensor, a number, a string or a `State`.
  template <class T>
  [[nodiscard]] auto broadcast(const T& value, int source_rank = 0) {
    detail::OptionChecks{"broadcast"}.within("source_rank", source_rank, 0, world_size() - 1);
    const State& sent = value;
    const State received = forward<calls::broadcast>([](const State& own, int) { return own; }, sent, source_rank);
    return received.as<Received<T>>();
  }

  /// The tensor, reduced over all ranks.
  [[nodiscard]] at::Tensor reduce(const at::Tensor& tensor, Reduction reduction = Reduction::mean) {
    return forward<calls::reduce>([](const at::Tensor& own, Reduction) { return own; }, tensor, reduction);
  }

  /// The values of all ranks, in rank order: tensors, numbers, strings or `State`s.
  template <class T>
  [[nodiscard]] auto all_gather(const T& value) {
    const State& sent = value;
    const State received(forward<calls::all_gather>([](const State& own) { return State::List(1, own); }, sent));
    return received.as<std::vector<Received<T>>>();
  }

 private:
  template <class T>
  using Received = std::conditional_t<std::is_convertible_v<const T&, std::string_view>, std::string, T>;

  template <class Call, class Fallback, class... Args>
  auto forward(Fallback fallback, const Args&... args) {
    auto enter = [](auto& policy, auto&... all) { return detail::call_longest<Call, sizeof...(Args)>(policy, all...); };
    return detail::call_chain<Call>(detail::chain_of(accelerator_, strategy_, precision_), enter, fallback, args...);
  }

  A accelerator_;
  S strategy_;
  P precision_;
};

namespace detail {

/// The devices of this process, its own first.
template <class Bound>
std::vector<c10::Device> devices_of(const Bound& bound) {
  std::vector devices{bound.device()};
  if constexpr (Bound::capabilities.several_devices) {
    for (int i = 1; i < bound.device_count() && bound.world_size() == 1; ++i)
      devices.push_back(bound.policy().device(i));
  }
  return devices;
}

template <class A>
std::optional<c10::Stream> stream_of([[maybe_unused]] const A& accelerator) {
  if constexpr (requires { std::optional<c10::Stream>{accelerator.stream()}; }) {
    return accelerator.stream();
  } else {
    return std::nullopt;
  }
}

}  // namespace detail
}  // namespace fulmen
