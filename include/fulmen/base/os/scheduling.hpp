#pragma once

namespace fulmen::detail {

/// Threads that this one starts meanwhile get their full share of a core, but do not push another off it as they wake.
class [[nodiscard]] PatientThreads {
 public:
  PatientThreads();
  PatientThreads(const PatientThreads&) = delete;
  PatientThreads& operator=(const PatientThreads&) = delete;
  ~PatientThreads();

 private:
  static bool set(int policy);

  bool is_on_;
};

}  // namespace fulmen::detail
