#pragma once

#include <csignal>
#include <ctime>
#include <deque>

#include <pthread.h>

#include <fulmen/base/os/signal_watch.hpp>

namespace fulmen::detail {

/// Holds back a signal that would end the process until this object is destroyed, so that there is time to clean up.
/// Signals that the program handles or ignores are left alone.
class DeferredEnd {
 public:
  DeferredEnd() {
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
      if (SignalWatch::is_unhandled(signal)) watches_.emplace_back(signal);
    }
  }

  DeferredEnd(const DeferredEnd&) = delete;
  DeferredEnd& operator=(const DeferredEnd&) = delete;

  ~DeferredEnd() {
    const int signal = arrived();
    watches_.clear();
    if (signal != 0) std::raise(signal);
  }

  /// The signal that is being held back, or 0.
  [[nodiscard]] int arrived() const {
    for (const SignalWatch& watch : watches_) {
      if (watch.arrived()) return watch.signal();
    }
    return 0;
  }

 private:
  std::deque<SignalWatch> watches_;
};

/// While this lives, this thread's writes to a closed pipe or socket fail, and raise no SIGPIPE. The program's handler
/// and its other threads are left alone.
class [[nodiscard]] QuietBrokenPipes {
 public:
  QuietBrokenPipes() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    sigset_t pending;
    was_pending_ = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
    pthread_sigmask(SIG_BLOCK, &pipe_, &earlier_);
  }

  QuietBrokenPipes(const QuietBrokenPipes&) = delete;
  QuietBrokenPipes& operator=(const QuietBrokenPipes&) = delete;

  ~QuietBrokenPipes() {
    const timespec at_once{};
    if (!was_pending_) sigtimedwait(&pipe_, nullptr, &at_once);  // or it would arrive once it is unblocked
    pthread_sigmask(SIG_SETMASK, &earlier_, nullptr);
  }

 private:
  sigset_t pipe_{};
  sigset_t earlier_{};
  bool was_pending_ = false;
};

}  // namespace fulmen::detail
