#include <cmath>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

void OptionChecks::require(bool holds, std::string_view option, std::string_view condition, double value) const {
  if (!holds) misconfigured("[{}] {} must be {}, got {}.", owner, option, condition, value);
}

void OptionChecks::at_least(std::string_view option, std::optional<Count> value, std::int64_t least) const {
  if (value && *value < least) misconfigured("[{}] {} must be at least {}, got {}.", owner, option, least, *value);
}

void OptionChecks::within(std::string_view option, std::optional<Count> value, std::int64_t least,
                          std::int64_t most) const {
  if (!value || (*value >= least && *value <= most)) return;
  misconfigured("[{}] {} must be from {} to {}, got {}.", owner, option, least, most, *value);
}

void OptionChecks::not_negative(std::string_view option, double value) const {
  require(std::isfinite(value) && value >= 0, option, "finite and at least 0", value);
}

void OptionChecks::positive(std::string_view option, double value) const {
  require(std::isfinite(value) && value > 0, option, "finite and above 0", value);
}

void OptionChecks::fraction(std::string_view option, double value) const {
  require(value >= 0 && value <= 1, option, "from 0 to 1", value);
}

void OptionChecks::below_one(std::string_view option, double value) const {
  require(value >= 0 && value < 1, option, "at least 0 and below 1", value);
}

}  // namespace fulmen::detail
