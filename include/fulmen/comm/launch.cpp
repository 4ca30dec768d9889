#include <exception>
#include <fstream>
#include <system_error>

#include <fulmen/base/checks.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/error.hpp>
#include <fulmen/comm/launch.hpp>
#include <fulmen/comm/local_job.hpp>

namespace fulmen::detail {

std::vector<std::string> own_command() {
  std::vector<std::string> command;
  std::ifstream words{"/proc/self/cmdline"};
  for (std::string word; std::getline(words, word, '\0');) command.push_back(word);
  if (command.empty()) throw IoError{"/proc/self/cmdline", "cannot read this program's arguments"};
  command.front() = std::filesystem::read_symlink("/proc/self/exe").string();
  return command;
}

std::optional<int> launched_rank() {
  const auto cluster = detect_cluster();
  const bool is_told_its_rank = !environment_variable("WORLD_SIZE").empty() && !environment_variable("RANK").empty();
  if (!cluster || (cluster->world_size == 1 && !is_told_its_rank)) return std::nullopt;
  return cluster->rank;
}

void run_as_rank(int rank, c10::function_ref<void()> body) {
  try {
    body();
  } catch (const DistributedError& error) {
    write_failure(rank, error, Blame::others);
    throw;
  } catch (const std::exception& error) {
    write_failure(rank, error, Blame::self);
    throw;
  }
}

}  // namespace fulmen::detail

namespace fulmen {

void launch_command(const std::vector<std::string>& command, const LaunchOptions& options) {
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

}  // namespace fulmen
