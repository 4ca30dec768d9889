#include <fulmen/base/os/broken_pipes.hpp>

namespace fulmen::detail {

QuietBrokenPipes::QuietBrokenPipes() {
  sigemptyset(&pipe_);
  sigaddset(&pipe_, SIGPIPE);
  sigset_t pending;
  was_pending_ = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
  pthread_sigmask(SIG_BLOCK, &pipe_, &earlier_);
}

QuietBrokenPipes::~QuietBrokenPipes() {
  const timespec at_once{};
  if (!was_pending_) sigtimedwait(&pipe_, nullptr, &at_once);  // or it would arrive once it is unblocked
  pthread_sigmask(SIG_SETMASK, &earlier_, nullptr);
}

}  // namespace fulmen::detail
