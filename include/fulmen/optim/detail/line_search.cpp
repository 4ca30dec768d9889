#include <fulmen/optim/detail/line_search.hpp>

namespace fulmen::detail {

double cubic_minimum(const LinePoint& a, const LinePoint& b, double least, double most) {
  const auto& [left, right] = a.length <= b.length ? std::pair{a, b} : std::pair{b, a};
  const double bend = a.slope + b.slope - (3 * (a.loss - b.loss) / (a.length - b.length));
  const double discriminant = (bend * bend) - (a.slope * b.slope);
  if (!(discriminant >= 0)) return (least + most) / 2;
  const double root = std::sqrt(discriminant);
  const double share = (right.slope + root - bend) / (right.slope - left.slope + (2 * root));
  const double lowest = right.length - ((right.length - left.length) * share);
  return std::isnan(lowest) ? (least + most) / 2 : std::min(std::max(lowest, least), most);
}

}  // namespace fulmen::detail
