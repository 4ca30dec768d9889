#include <fulmen/base/errors.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::detail {

double step_fraction(std::int64_t step, std::int64_t steps) {
  return static_cast<double>(step) / static_cast<double>(steps);
}

void check_per_group(std::string_view owner, std::string_view option, const optim::PerGroup& given,
                     std::size_t groups) {
  if (const std::size_t count = given.values().size(); count != 1 && count != groups) {
    misconfigured("[{}] {} must be one value or one for each of the {} parameter groups, got {} values.", owner, option,
                  groups, count);
  }
}

}  // namespace fulmen::detail
