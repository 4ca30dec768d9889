#pragma once

#include <concepts>

namespace fulmen::optim {
class Adam;
class AdamW;
class SGD;
}  // namespace fulmen::optim

namespace fulmen::detail {

/// An optimizer whose `step` does nothing but its fused update. A class derived from these may have one of its own.
template <class Optimizer>
concept KnownOptimizer = std::same_as<Optimizer, optim::SGD> || std::same_as<Optimizer, optim::Adam> ||
                         std::same_as<Optimizer, optim::AdamW>;

}  // namespace fulmen::detail
