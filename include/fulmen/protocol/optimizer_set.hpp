#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/base/traits.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/tensor/guards.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

namespace detail {

/// References to the optimizers as they were returned, schedules and pointers included.
template <class Configured>
auto entries_of(Configured& configured) {
  if constexpr (TupleLike<Configured>) {
    return std::apply([](auto&... entries) { return std::tie(entries...); }, configured);
  } else {
    return std::tie(configured);
  }
}

template <class Configured>
using EntriesOf = decltype(entries_of(std::declval<Configured&>()));

}  // namespace detail

/// What `configure_optimizers` returned. It is empty in a run that does not train.
template <class Configured>
class OptimizerSet {
 public:
  /// How many optimizers there are.
  static constexpr std::size_t size = std::tuple_size_v<detail::EntriesOf<Configured>>;

  /// One of the optimizers.
  template <std::size_t index = 0>
  [[nodiscard]] auto& get() {
    if (!configured_) detail::misconfigured("[optimizers] there are none: they exist from on_fit_start of a fit on.");
    return detail::unwrap_optimizer(std::get<index>(detail::entries_of(*configured_)));
  }

  /// Calls `function(optimizer, optimizer_idx)` for each.
  template <class Function>
  void for_each(Function function) {
    for_each_entry([&](auto& entry, std::int64_t index) { function(detail::unwrap_optimizer(entry), index); });
  }

  /// Calls `function(entry, optimizer_idx)` for each as it was returned, which may be an `optim::Scheduled`.
  template <class Function>
  void for_each_entry(Function function) {
    if (!configured_) return;
    detail::for_each_element(detail::entries_of(*configured_), [&](auto& entry, std::size_t index) {
      function(entry, static_cast<std::int64_t>(index));
    });
  }

  /// Calls `function(optimizer)` for the one of that index.
  template <class Function>
  void visit(std::int64_t optimizer_idx, Function function) {
    if (optimizer_idx < 0 || std::cmp_greater_equal(optimizer_idx, size)) {
      detail::misconfigured("[optimizers] the index must be from 0 to {}, got {}.", size - 1, optimizer_idx);
    }
    for_each([&](auto& optimizer, std::int64_t index) {
      if (index == optimizer_idx) function(optimizer);
    });
  }

  /// A guard under which the parameters that only the other optimizers hold get no gradients.
  [[nodiscard]] detail::Frozen toggle(std::int64_t optimizer_idx) {
    std::vector<at::Tensor> all;
    std::vector<at::Tensor> own;
    visit(optimizer_idx, [&](auto& optimizer) { own = optim::parameters(optimizer); });
    for_each([&](auto& optimizer, std::int64_t) {
      for (at::Tensor& parameter : optim::parameters(optimizer)) all.push_back(std::move(parameter));
    });
    return detail::Frozen{detail::tensors_except(std::move(all), own)};
  }

 protected:
  std::optional<Configured> configured_;
};

namespace detail {

/// The set as its run holds it.
template <class Configured>
struct OwnedOptimizers : OptimizerSet<Configured> {
  void emplace(auto make) { this->configured_.emplace(make); }
};

template <class Model>
auto configured_type() {
  if constexpr (!is_overridden_v<hooks::configure_optimizers, Model>) {
    return std::type_identity<std::tuple<>>{};
  } else {
    using Result = decltype(call_hook<hooks::configure_optimizers>(std::declval<Model&>()));
    static_assert(std::is_class_v<Result>,
                  "fulmen: configure_optimizers must return its optimizers by value, for the run to own. Write "
                  "`auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = 1e-3}}; }`.");
    return std::type_identity<std::conditional_t<std::is_class_v<Result>, Result, std::tuple<>>>{};
  }
}

template <class Model>
using ConfiguredBy = typename decltype(configured_type<Model>())::type;

template <class Model>
using OptimizersOf = OptimizerSet<ConfiguredBy<Model>>;

template <class Entry>
using OptimizerIn = std::remove_reference_t<decltype(unwrap_optimizer(std::declval<Entry&>()))>;

template <class Model>
inline constexpr bool is_manual_v = requires { requires !Model::automatic_optimization; };

}  // namespace detail
}  // namespace fulmen
