#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include <ATen/core/Tensor.h>

// The search for a step that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6), with
// PyTorch's constants and safeguards.

namespace fulmen::detail {

/// The objective at one step length along the line.
struct LinePoint {
  double length = 0;
  double loss = 0;
  at::Tensor gradient{};
  double slope = 0;
};

/// Where, from `least` to `most`, the cubic through two points is lowest.
inline double cubic_minimum(const LinePoint& a, const LinePoint& b, double least, double most) {
  const auto& [left, right] = a.length <= b.length ? std::pair{a, b} : std::pair{b, a};
  const double bend = a.slope + b.slope - (3 * (a.loss - b.loss) / (a.length - b.length));
  const double discriminant = (bend * bend) - (a.slope * b.slope);
  if (!(discriminant >= 0)) return (least + most) / 2;
  const double root = std::sqrt(discriminant);
  const double share = (right.slope + root - bend) / (right.slope - left.slope + (2 * root));
  const double lowest = right.length - ((right.length - left.length) * share);
  return std::isnan(lowest) ? (least + most) / 2 : std::min(std::max(lowest, least), most);
}

/// `probe(length)` gives a `LinePoint`. It is called once, and then up to `retries` times more.
template <class Probe>
class WolfeSearch {
 public:
  /// `reach` is the furthest that any weight moves per unit of length.
  WolfeSearch(Probe probe, LinePoint origin, double reach, std::int64_t retries)
      : probe_{std::move(probe)}, origin_{std::move(origin)}, reach_{reach}, retries_{retries} {}

  /// Lengthens the step until it is good or a minimum lies behind it.
  LinePoint from(double length) {
    LinePoint previous = origin_;
    LinePoint point = probe_(length);
    for (std::int64_t tried = 0; retries_ > 0; ++tried, --retries_) {
      if (too_high(point) || (tried > 1 && point.loss >= previous.loss)) return zoom(previous, point);
      if (flat_enough(point)) return point;
      if (point.slope >= 0) return zoom(previous, point);
      const double least = point.length + (0.01 * (point.length - previous.length));
      const double further = cubic_minimum(previous, point, least, 10 * point.length);
      previous = std::exchange(point, probe_(further));
    }
    return origin_.loss <= point.loss ? origin_ : point;
  }

 private:
  [[nodiscard]] bool too_high(const LinePoint& point) const {
    return point.loss > origin_.loss + (1e-4 * point.length * origin_.slope);
  }
  [[nodiscard]] bool flat_enough(const LinePoint& point) const { return std::abs(point.slope) <= -0.9 * origin_.slope; }

  /// Narrows an interval that holds a minimum.
  LinePoint zoom(LinePoint low, LinePoint high) {
    if (!(low.loss <= high.loss)) std::swap(low, high);
    for (; retries_ > 0 && std::abs(high.length - low.length) * reach_ >= 1e-9; --retries_) {
      LinePoint point = probe_(between(low, high));
      if (too_high(point) || point.loss >= low.loss) {
        high = std::move(point);
        if (high.loss < low.loss) std::swap(low, high);
        continue;
      }
      if (flat_enough(point)) return point;
      if (point.slope * (high.length - low.length) >= 0) high = low;
      low = std::move(point);
    }
    return low;
  }

  /// A guess close to an end gains little, so the second such in a row is moved inwards.
  double between(const LinePoint& a, const LinePoint& b) {
    const auto [least, most] = std::minmax(a.length, b.length);
    const double guess = cubic_minimum(a, b, least, most);
    const double margin = 0.1 * (most - least);
    const double clearance = std::min(most - guess, guess - least);
    const bool moves = clearance < margin && (was_near_end_ || clearance <= 0);
    was_near_end_ = clearance < margin && !moves;
    if (!moves) return guess;
    return most - guess < guess - least ? most - margin : least + margin;
  }

  Probe probe_;
  LinePoint origin_;
  double reach_;
  std::int64_t retries_;
  bool was_near_end_ = false;
};

}  // namespace fulmen::detail
