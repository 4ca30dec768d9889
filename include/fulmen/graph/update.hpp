#pragma once

#include <array>
#include <cstdint>

namespace fulmen::detail::graph {

/// One parameter's update for this step.
struct Update {
  enum class Rule : std::uint8_t { none, sgd, adam };

  Rule rule = Rule::none;
  bool nesterov = false;
  float* parameter = nullptr;
  std::array<float*, 3> state{};  ///< The momentum or first moment, the second, and its maximum. Null if unused.
  float sign = 1;                 ///< Of the gradient.
  float penalty = 0;              ///< The share of the parameter that is added to the gradient.
  float shrink = 1;               ///< Decoupled decay.
  float rate = 0;
  std::array<float, 2> keep{};  ///< The share of each moment that stays,
  std::array<float, 2> take{};  ///< and the share of the gradient, or its square, that joins it.
  float root_correction = 1;
  float eps = 0;
};

}  // namespace fulmen::detail::graph
