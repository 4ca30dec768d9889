#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <exception>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/error.hpp>
#include <fulmen/comm/local_job.hpp>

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
inline void launch_command(const std::vector<std::string>& command, const LaunchOptions& options = {}) {
  detail::OptionChecks{"launch"}.within("processes", options.processes, 1, 1024);
  if (command.empty()) detail::misconfigured("[launch] the command is empty. Begin it with the program to run.");
  if (!options.log_dir.empty()) {
    std::error_code error;
    std::filesystem::create_directories(options.log_dir, error);
    if (error) throw IoError{options.log_dir, error.message()};
  }
  using Clock = detail::LocalJob::Clock;
  detail::LocalJob job{command, static_cast<int>(options.processes), options.environment, options.log_dir};
  job.wait(options.time_limit ? Clock::now() + *options.time_limit : Clock::time_point::max());
}

namespace detail {

inline std::vector<std::string> own_command() {
  std::vector<std::string> command;
  std::ifstream words{"/proc/self/cmdline"};
  for (std::string word; std::getline(words, word, '\0');) command.push_back(word);
  if (command.empty()) throw IoError{"/proc/self/cmdline", "cannot read this program's arguments"};
  command.front() = std::filesystem::read_symlink("/proc/self/exe").string();
  return command;
}

/// A lone `srun` task, such as an interactive shell, is a machine to launch on and not yet a job.
inline std::optional<int> launched_rank() {
  const auto cluster = detect_cluster();
  const bool is_told_its_rank = !environment_variable("WORLD_SIZE").empty() && !environment_variable("RANK").empty();
  if (!cluster || (cluster->world_size == 1 && !is_told_its_rank)) return std::nullopt;
  return cluster->rank;
}

template <std::invocable Body>
void run_as_rank(int rank, Body&& body) {
  try {
    std::forward<Body>(body)();
  } catch (const DistributedError& error) {
    write_failure(rank, error, Blame::others);
    throw;
  } catch (const std::exception& error) {
    write_failure(rank, error, Blame::self);
    throw;
  }
}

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
    detail::run_as_rank(*rank, std::forward<Body>(body));
  } else {
    launch_command(detail::own_command(), options);
  }
}

}  // namespace fulmen
