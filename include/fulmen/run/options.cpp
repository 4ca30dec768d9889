#include <algorithm>
#include <cmath>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/options.hpp>

namespace fulmen::detail {

std::int64_t fraction_of(std::int64_t total, double fraction, const TrainerOptions& options) {
  const double share = static_cast<double>(total) * fraction;
  const double slack = options.lightning_compatible ? 0.0 : share * 1e-12;
  return std::min(total, static_cast<std::int64_t>(std::floor(share + slack)));
}

std::optional<std::int64_t> apply_limit(std::optional<std::int64_t> length, Limit limit, std::string_view option,
                                        const TrainerOptions& options) {
  if (limit.is_all() || limit.count() == unlimited) return length;
  if (limit.count()) return std::min(*limit.count(), length.value_or(unlimited));
  if (!length) {
    misconfigured("[Trainer] {} = {} is a fraction, but the data does not know its length. Give a count.", option,
                  limit);
  }
  const std::int64_t batches = fraction_of(*length, limit.fraction(), options);
  if (batches == 0 && *length > 0 && !limit.is_zero()) {
    misconfigured("[Trainer] {} = {} leaves none of the {} batches. Raise it, or give a count.", option, limit,
                  *length);
  }
  return batches;
}

}  // namespace fulmen::detail
