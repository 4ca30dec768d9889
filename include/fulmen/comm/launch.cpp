#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <exception>
#include <filesystem>
#include <fstream>
#include <istream>
#include <iterator>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/process.hpp>
#include <fulmen/base/os/signal_guards.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/communicator.hpp>
#include <fulmen/comm/launch.hpp>

namespace fulmen::detail {

namespace {

/// Whether a rank failed by itself, or only because it lost the others.
enum class Blame : bool { others, self };

std::filesystem::path failure_file(const std::filesystem::path& folder, int rank, Blame blame) {
  return folder / fmt::format("{}.{}", rank, blame == Blame::self ? "error" : "lost");
}

/// Tells the local launcher, if there is one, why this rank is about to fail.
void write_failure(int rank, const std::exception& error, Blame blame) {
  const std::string folder = environment_variable(launch_folder_variable);
  if (!folder.empty()) std::ofstream{failure_file(folder, rank, blame)} << first_line(error.what());
}

/// The processes of one job on this machine. None outlives it.
class LocalJob {
 public:
  using Clock = std::chrono::steady_clock;

  LocalJob(const std::vector<std::string>& command, int size, Variables variables,
           const std::filesystem::path& log_dir) {
    variables.emplace("NCCL_SOCKET_IFNAME", "lo");  // before the inherited ones, which are meant for several machines
    variables.merge(current_variables());
    variables.emplace("OMP_NUM_THREADS", std::to_string(std::max(1, usable_cores() / size)));
    variables["WORLD_SIZE"] = variables["LOCAL_WORLD_SIZE"] = std::to_string(size);
    variables["MASTER_ADDR"] = "127.0.0.1";
    variables[launch_folder_variable] = folder_.path().string();
    for (int rank = 0; rank < size; ++rank) {
      variables["RANK"] = variables["LOCAL_RANK"] = std::to_string(rank);
      ranks_.emplace_back(command, variables, log_dir.empty() ? log_dir : log_dir / fmt::format("rank{}.log", rank));
    }
  }

  /// Returns when all ranks have ended well, and throws otherwise.
  void wait(Clock::time_point deadline) {
    std::vector<int> failed;  // in the order of their ends
    bool told_ranks = false;
    for (bool running = true; running && Clock::now() < deadline;) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
      if (end_.arrived() != 0 && !std::exchange(told_ranks, true)) {
        for (Process& process : ranks_) process.ask_to_end();
      }
      running = false;
      for (int rank = 0; Process& process : ranks_) {
        if (process.running()) {
          running = true;
        } else if (process.failure() && std::ranges::count(failed, rank) == 0) {
          failed.push_back(rank);
          deadline = std::min(deadline, Clock::now() + grace);
        }
        ++rank;
      }
    }
    if (!failed.empty()) throw explain(failed);
    const auto late = std::ranges::find_if(ranks_, [](Process& rank) { return rank.running() || rank.failure(); });
    if (late == ranks_.end()) return;
    const auto rank = static_cast<int>(late - ranks_.begin());
    throw DistributedError{fmt::format("[launch] rank {} had not finished at the time limit.", rank), rank};
  }

 private:
  /// How long the others get to notice a failure and unwind.
  static constexpr std::chrono::seconds grace{5};

  [[nodiscard]] std::optional<std::string> read_failure(int rank, Blame blame) const {
    std::ifstream file{failure_file(folder_.path(), rank, blame)};
    if (!file) return std::nullopt;
    return std::string{std::istreambuf_iterator<char>{file}, {}};
  }

  /// Ranks that merely lost a peer often end before the one at fault does.
  DistributedError explain(const std::vector<int>& failed) {
    const auto culprit = std::ranges::find_if(failed, [&](int rank) { return !read_failure(rank, Blame::others); });
    if (culprit == failed.end()) return DistributedError{read_failure(failed.front(), Blame::others).value_or("")};
    const auto reason = read_failure(*culprit, Blame::self);
    const std::string end = ranks_.at(static_cast<std::size_t>(*culprit)).failure().value_or("");
    return DistributedError{fmt::format("[launch] rank {} {}", *culprit, reason ? "failed: " + *reason : end + "."),
                            *culprit};
  }

  DeferredEnd end_;       // first, so that the folder and the ranks are gone when it acts
  PrivateFolder folder_;  // the ranks meet in it, and write there why they failed
  std::deque<Process> ranks_;
};

std::vector<std::string> own_command() {
  std::vector<std::string> command;
  std::ifstream words{"/proc/self/cmdline"};
  for (std::string word; std::getline(words, word, '\0');) command.push_back(word);
  if (command.empty()) throw IoError{"/proc/self/cmdline", "cannot read this program's arguments"};
  command.front() = std::filesystem::read_symlink("/proc/self/exe").string();
  return command;
}

/// A lone `srun` task, such as an interactive shell, is a machine to launch on and not yet a job.
std::optional<int> launched_rank() {
  const auto cluster = detect_cluster();
  const bool is_told_its_rank = !environment_variable("WORLD_SIZE").empty() && !environment_variable("RANK").empty();
  if (!cluster || (cluster->world_size == 1 && !is_told_its_rank)) return std::nullopt;
  return cluster->rank;
}

}  // namespace

void launch_body(const LaunchOptions& options, c10::function_ref<void()> body) {
  static std::atomic_flag launched_before;
  if (launched_before.test_and_set()) {
    misconfigured("[launch] a program can launch itself only once. Put all its fits into one body.");
  }
  const std::optional<int> rank = launched_rank();
  if (!rank) {
    launch_command(own_command(), options);
    return;
  }
  try {
    body();
  } catch (const DistributedError& error) {
    write_failure(*rank, error, Blame::others);
    throw;
  } catch (const std::exception& error) {
    write_failure(*rank, error, Blame::self);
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
