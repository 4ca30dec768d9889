#pragma once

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

/// Runs a command as the ranks of a job on this machine. They listen on loopback only. It waits for them and, if one
/// fails, ends the rest and throws a `DistributedError` that names it. Ranks get five seconds to end by themselves.
/// SIGTERM, SIGINT and SIGHUP reach them as SIGTERM, unless you have a handler, and so does the death of this process.
/// They share the cores, unless `OMP_NUM_THREADS` is set.
void launch_command(const std::vector<std::string>& command, const LaunchOptions& options = {});

namespace detail {

void launch_body(const LaunchOptions& options, c10::function_ref<void()> body);

}  // namespace detail

/// Runs `body` on every rank. In a process that `torchrun`, `mpirun` or `srun` started, it just calls `body`. Otherwise
/// it starts this program again, once per rank and with the same arguments, and waits as `launch_command` does. What
/// precedes and follows the call runs in every process, so make it the last thing in `main`.
template <std::invocable Body>
void launch(const LaunchOptions& options, Body&& body) {
  detail::launch_body(options, [&] { std::forward<Body>(body)(); });
}

}  // namespace fulmen
