#pragma once

#include <algorithm>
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
#include <thread>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/base/os/deferred_end.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/private_folder.hpp>
#include <fulmen/base/os/process.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/error.hpp>

namespace fulmen::detail {

/// Whether a rank failed by itself, or only because it lost the others.
enum class Blame : bool { others, self };

inline std::filesystem::path failure_file(const std::filesystem::path& folder, int rank, Blame blame) {
  return folder / fmt::format("{}.{}", rank, blame == Blame::self ? "error" : "lost");
}

/// Tells the local launcher, if there is one, why this rank is about to fail.
inline void write_failure(int rank, const std::exception& error, Blame blame) {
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

}  // namespace fulmen::detail
