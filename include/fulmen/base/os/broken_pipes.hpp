#pragma once

#include <csignal>
#include <ctime>

#include <pthread.h>

namespace fulmen::detail {

/// Meanwhile, this thread's writes to a closed pipe or socket fail, and raise no SIGPIPE. The program's handler and its
/// other threads are left alone.
class [[nodiscard]] QuietBrokenPipes {
 public:
  QuietBrokenPipes();
  QuietBrokenPipes(const QuietBrokenPipes&) = delete;
  QuietBrokenPipes& operator=(const QuietBrokenPipes&) = delete;
  ~QuietBrokenPipes();

 private:
  sigset_t pipe_{};
  sigset_t earlier_{};
  bool was_pending_ = false;
};

}  // namespace fulmen::detail
