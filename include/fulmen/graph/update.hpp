#pragma once

#include <array>
#include <cstdint>

namespace fulmen::detail::graph {

/// What is to be done with one parameter's gradient in this step.
struct Update {
  /// `check` changes nothing. It only looks in the gradient for NaN, and for numbers whose squares are infinite.
  enum class Rule : std::uint8_t { none, check, sgd, adam };

  Rule rule = Rule::none;
  bool nesterov = false;
  bool is_spoiled = false;  ///< What `check` has found.
  void* parameter = nullptr;
  std::array<void*, 3> state{};  ///< The momentum or first moment, the second, and its maximum. Null if unused.
  double clip = 1;               ///< The gradient is multiplied by it, and stays so.
  double sign = 1;               ///< -1 to maximize.
  double penalty = 0;            ///< The share of the parameter that is added to the gradient.
  double shrink = 1;             ///< Decoupled decay.
  double rate = 0;
  std::array<double, 2> keep{};  ///< The share of each moment that stays,
  std::array<double, 2> take{};  ///< and the share of the gradient, or its square, that joins it.
  double root_correction = 1;
  double eps = 0;
};

}  // namespace fulmen::detail::graph
