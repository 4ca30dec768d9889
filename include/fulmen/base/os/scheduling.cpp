#include <sched.h>

#include <fulmen/base/os/scheduling.hpp>

namespace fulmen::detail {

PatientThreads::PatientThreads() : is_on_{::sched_getscheduler(0) == SCHED_OTHER && set(SCHED_BATCH)} {}

PatientThreads::~PatientThreads() {
  if (is_on_) set(SCHED_OTHER);
}

bool PatientThreads::set(int policy) {
  const sched_param none{};
  return ::sched_setscheduler(0, policy, &none) == 0;
}

}  // namespace fulmen::detail
