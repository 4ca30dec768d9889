#pragma once

#include <csignal>
#include <ctime>

#include <pthread.h>

namespace fulmen::detail {

/// Meanwhile, this thread's writes to a closed pipe or socket fail, and raise no SIGPIPE. The program's handler and its
/// other threads are left alone.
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
