#pragma once

// The primitives that a back end may leave out.

#include <numbers>
#include <optional>

#include <fulmen/graph/decompose/term.hpp>

namespace fulmen::detail::graph {

inline std::optional<Term> expansion_of(Primitive primitive, const Terms& x) {  // NOLINT(misc-no-recursion)
  using enum Primitive;
  if (!c10::isFloatingType(x.back().view.type) && primitive != multiply_add) return std::nullopt;
  const auto normal_share = [](const Term& z) { return (map(erf, z * (1 / std::numbers::sqrt2)) + 1) * 0.5; };
  switch (primitive) {
    case sigmoid:
      return 1 / (map(exp, x[0] * -1) + 1);
    case expm1:
      return map(tanh, x[0] * 0.5) * (map(exp, x[0]) + 1);
    case log1p: {  // the quotient makes up for what the sum has rounded off
      const Term sum = x[0] + 1;
      const Term correction = where(map(less, sum, 1e30), x[0] / (sum - 1), 1);
      return where(map(equal, sum, 1), x[0], map(log, sum) * correction);
    }
    case hypot: {
      const Term a = map(abs, x[0]);
      const Term b = map(abs, x[1]);
      const Term large = map(maximum, a, b);
      const Term ratio = where(map(equal, a, b), 1, map(minimum, a, b) / large);
      return large * map(sqrt, (ratio * ratio) + 1);
    }
    case gelu:
      return x[0] * normal_share(x[0]);
    case silu:
      return x[0] * map(sigmoid, x[0]);
    case hardswish:
      return x[0] * map(minimum, map(relu, x[0] + 3), 6) / 6;
    case hardswish_backward:
      return where(map(less_equal, x[1], -3), 0, where(map(less, x[1], 3), x[0] * ((x[1] / 3) + 0.5), x[0]));
    case elu:
      return where(map(less, 0, x[0]), x[0], x[1] * map(expm1, x[0]));
    case elu_backward:
      return where(map(less, 0, x[1]), x[0], x[0] * x[2] * map(exp, x[1]));
    case gelu_backward:
      return x[0] * (normal_share(x[1]) +
                     (x[1] * map(exp, x[1] * x[1] * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2)));
    case silu_backward: {
      const Term gate = map(sigmoid, x[1]);
      return x[0] * gate * ((x[1] * (1 - gate)) + 1);
    }
    case sigmoid_backward:
      return x[0] * x[1] * (1 - x[1]);
    case tanh_backward:
      return x[0] * (1 - (x[1] * x[1]));
    case threshold_backward:
      return where(map(less_equal, x[1], x[2]), 0, x[0]);
    case lerp:
      return x[0] + (x[2] * (x[1] - x[0]));
    case multiply_add:
      return (x[0] * x[1]) + x[2];
    case subtract_multiply:
      return (x[0] - x[1]) * x[2];
    case greater_or_nan:
      return map(logical_or, map(less, x[1], x[0]), map(not_equal, x[0], x[0]));
    default:
      return std::nullopt;
  }
}

}  // namespace fulmen::detail::graph
