#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/named.hpp>

namespace fulmen {

/// How to start a job on this machine.
struct LaunchOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::map<std::string, std::string> environment{};       ///< Variables that the ranks get beside this process's.
  std::filesystem::path log_dir{};                        ///< If set, each rank prints to `rank<N>.log` in it.
  Count processes = 2;                                    ///< The number of ranks.
  std::optional<std::chrono::milliseconds> time_limit{};  ///< The job is ended as failed after this long.
};

/// Runs a command as the ranks of a job on this machine, which listen on loopback only, and waits for them. If one
/// fails, ends the rest and throws a `DistributedError` that names it.
void launch_command(const std::vector<std::string>& command, const LaunchOptions& options = {});

namespace detail {

std::vector<std::string> own_command();

/// A lone `srun` task, such as an interactive shell, is a machine to launch on and not yet a job.
std::optional<int> launched_rank();

void run_as_rank(int rank, c10::function_ref<void()> body);

inline std::atomic_flag launched_before;

}  // namespace detail

/// Runs `body` on every rank. In a process that `torchrun`, `mpirun` or `srun` started, it just calls `body`. Otherwise
/// it starts this program again, once per rank and with the same arguments, and waits as `launch_command` does. What
/// precedes and follows the call runs in every process, so make it the last thing in `main`.
template <std::invocable Body>
void launch(const LaunchOptions& options, Body&& body) {
  if (detail::launched_before.test_and_set()) {
    detail::misconfigured("[launch] a program can launch itself only once. Put all its fits into one body.");
  }
  if (const auto rank = detail::launched_rank()) {
    detail::run_as_rank(*rank, [&] { std::forward<Body>(body)(); });
  } else {
    launch_command(detail::own_command(), options);
  }
}

}  // namespace fulmen
