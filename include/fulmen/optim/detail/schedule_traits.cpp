#include <cmath>

#include <fulmen/optim/detail/schedule_traits.hpp>

namespace fulmen::detail {

void PlateauAccess::set_mode(optim::ReduceLROnPlateau& schedule, Mode mode) {
  schedule.mode_ = mode;
  if (std::isinf(schedule.best_)) schedule.best_ = worst_value(mode);
}

}  // namespace fulmen::detail
