#pragma once

#include <atomic>
#include <csignal>
#include <mutex>

namespace fulmen::detail {

/// Records whether a signal arrives while this object lives. The process's own handler comes back when the last watch
/// of that signal ends.
class SignalWatch {
 public:
  explicit SignalWatch(int signal);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  static bool can_watch(int signal);

  /// Whether the program neither handles nor ignores the signal.
  static bool is_unhandled(int signal);

  [[nodiscard]] int signal() const { return signal_; }
  [[nodiscard]] bool arrived() const { return slot(signal_).arrivals != seen_; }

 private:
  struct Slot {
    std::atomic<unsigned> arrivals = 0;
    int watches = 0;
    struct sigaction earlier{};
  };

  static Slot& slot(int signal);

  static std::mutex& mutex();

  int signal_;
  unsigned seen_;
};

}  // namespace fulmen::detail
