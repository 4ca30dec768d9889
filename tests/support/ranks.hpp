#pragma once

// Tests with real processes. The test program starts itself again, once per rank, to run the present test case alone:
// a plain fork would be unsafe once earlier tests have started OpenMP's or autograd's threads.

#include <chrono>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>

#include <fulmen/base/os/environment.hpp>
#include <fulmen/comm/launch.hpp>

#include "support/files.hpp"
#include "support/temp_dir.hpp"

namespace support {

/// Whether this process is one of a `Job`'s ranks.
inline bool is_rank() { return !fulmen::detail::environment_variable("TEST_FOLDER").empty(); }

/// In a rank: the folder that it shares with the other ranks and the test, and the scenario that the test asked for.
inline std::filesystem::path job_folder() { return fulmen::detail::environment_variable("TEST_FOLDER"); }
inline std::string scenario() { return fulmen::detail::environment_variable("TEST_SCENARIO"); }

/// Runs the present test case on several ranks, on loopback and under a time limit.
class Job {
 public:
  /// A program, such as `mpirun`, that each rank's command begins with.
  std::vector<std::string> launcher;

  /// The command that runs the present test case alone.
  [[nodiscard]] std::vector<std::string> command() const {
    std::string name;
    for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
      name += letter == ',' || letter == '[' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    }
    std::vector<std::string> words = launcher;
    words.insert(words.end(), {std::filesystem::read_symlink("/proc/self/exe").string(), name});
    return words;
  }

  /// The launcher's error, or nothing if every rank passed.
  std::string run(int ranks, const std::string& scenario = "", std::map<std::string, std::string> variables = {}) {
    variables.insert({{"OMP_NUM_THREADS", "1"}, {"TEST_FOLDER", folder().string()}, {"TEST_SCENARIO", scenario}});
    try {
      fulmen::launch_command(
          command(),
          {.environment = variables, .log_dir = folder(), .processes = ranks, .time_limit = std::chrono::minutes{2}});
      return "";
    } catch (const fulmen::DistributedError& error) {
      return error.what();
    }
  }

  /// Fails the test, with the ranks' output, unless all of them pass.
  void pass(int ranks, const std::string& scenario = "", const std::map<std::string, std::string>& variables = {}) {
    const std::string error = run(ranks, scenario, variables);
    std::string logs;
    for (int rank = 0; rank < ranks; ++rank) logs += log(rank);
    INFO(ranks << " ranks, scenario '" << scenario << "': " << error << '\n' << logs);
    REQUIRE(error.empty());
  }

  [[nodiscard]] std::string log(int rank) const { return read_bytes(folder() / fmt::format("rank{}.log", rank)); }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_.path(); }

 private:
  TempDir folder_;
};

/// Begin a test case with `if (support::passed_on({2, 3})) return;`, and the rest runs on 2 ranks, then on 3.
inline bool passed_on(std::initializer_list<int> world_sizes) {
  if (is_rank()) return false;
  for (const int ranks : world_sizes) Job{}.pass(ranks);
  return true;
}

}  // namespace support
