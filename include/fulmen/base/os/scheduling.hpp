#pragma once

#include <sched.h>

namespace fulmen::detail {

/// Threads started in this scope get their full share of a core, but do not preempt another thread when they wake.
class [[nodiscard]] PatientThreads {
 public:
  PatientThreads() : is_on_{::sched_getscheduler(0) == SCHED_OTHER && set(SCHED_BATCH)} {}
  PatientThreads(const PatientThreads&) = delete;
  PatientThreads& operator=(const PatientThreads&) = delete;

  ~PatientThreads() {
    if (is_on_) set(SCHED_OTHER);
  }

 private:
  static bool set(int policy) {
    const sched_param none{};
    return ::sched_setscheduler(0, policy, &none) == 0;
  }

  bool is_on_;
};

}  // namespace fulmen::detail
