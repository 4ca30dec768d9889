#pragma once

#include <concepts>

#include <fulmen/base/traits.hpp>

namespace fulmen::optim {
class Adam;
class AdamW;
class Muon;
class SGD;
template <class First, class Second>
class Handover;
}  // namespace fulmen::optim

namespace fulmen::detail {

template <class... Optimizers>
class OptimizerVariant;

/// An optimizer whose `step` does nothing but its fused update, or one that passes `skip_step_if` and `delegate_step`
/// on to such alone. A class derived from these may have a `step` of its own.
template <class Optimizer>
concept KnownOptimizer = std::same_as<Optimizer, optim::SGD> || std::same_as<Optimizer, optim::Adam> ||
                         std::same_as<Optimizer, optim::AdamW> || Specializes<Optimizer, OptimizerVariant> ||
                         Specializes<Optimizer, optim::Handover>;

}  // namespace fulmen::detail
