#pragma once

#include <csignal>
#include <cstdint>
#include <optional>

#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

namespace bench {

/// Marks where `count_instructions` begins, and where it ends.
inline void mark() { std::raise(SIGSTOP); }

/// Runs `function` in a child process and single-steps it from its first `mark()` to its second. The count is exact
/// and needs no hardware counter. There is none if the system forbids tracing.
inline std::optional<std::int64_t> count_instructions(auto&& function) {
  const pid_t child = ::fork();
  if (child < 0) return std::nullopt;
  if (child == 0) {
    if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0) function();
    ::_exit(0);
  }
  int status = 0;
  const auto stopped = [&] { return ::waitpid(child, &status, 0) == child && WIFSTOPPED(status); };
  if (!stopped()) return std::nullopt;
  std::int64_t count = 0;
  while (::ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr) == 0 && stopped() && WSTOPSIG(status) == SIGTRAP) ++count;
  if (!WIFSTOPPED(status)) return std::nullopt;
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  return count;
}

}  // namespace bench
