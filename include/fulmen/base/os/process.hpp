#pragma once

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>

// What the launcher of a local job needs: child processes, their variables, and a folder in which they meet.

namespace fulmen::detail {

using Variables = std::map<std::string, std::string>;

inline Variables current_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

/// The cores that this process may run on.
inline int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

/// A child that runs a program. It does not outlive this object, and gets SIGTERM if this process dies.
class Process {
 public:
  /// If `output` is not empty, standard output and error go to that file.
  Process(std::vector<std::string> command, const Variables& variables, const std::filesystem::path& output) {
    std::vector<std::string> assignments;
    for (const auto& [name, value] : variables) assignments.push_back(fmt::format("{}={}", name, value));
    const std::vector<char*> arguments = pointers(command);
    const std::vector<char*> environment = pointers(assignments);
    occupy_standard_descriptors();
    const pid_t parent = getpid();

    id_ = fork();
    if (id_ < 0) throw std::system_error{errno, std::generic_category(), "cannot start a process"};
    if (id_ > 0) return;

    // Other threads may have held locks at the fork, so only system calls are safe from here on.
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (!output.empty()) {
      const int file = open(output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
      dup2(file, STDOUT_FILENO);
      dup2(file, STDERR_FILENO);
    }
    if (getppid() == parent) execvpe(arguments.front(), arguments.data(), environment.data());
    _exit(not_started);
  }

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (!running()) return;
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  void ask_to_end() {
    if (running()) kill(id_, SIGTERM);
  }

  [[nodiscard]] bool running() {
    if (ended_) return false;
    const pid_t found = waitpid(id_, &status_, WNOHANG);
    if (found < 0) status_ = unknown;  // the program ignores SIGCHLD, or reaps children itself
    ended_ = found != 0;
    return !ended_;
  }

  /// How it ended, if it has failed.
  [[nodiscard]] std::optional<std::string> failure() {
    if (running() || status_ == 0) return std::nullopt;
    if (status_ == unknown) return "ended, but this program took its exit status away";
    if (WIFSIGNALED(status_)) return fmt::format("was killed by signal {}", WTERMSIG(status_));
    if (WEXITSTATUS(status_) == not_started) return "could not be started";
    return fmt::format("exited with status {}", WEXITSTATUS(status_));
  }

 private:
  static constexpr int not_started = 127;  // as shells report it
  static constexpr int unknown = -1;

  static std::vector<char*> pointers(std::vector<std::string>& texts) {
    std::vector<char*> result;
    result.reserve(texts.size() + 1);
    for (std::string& text : texts) result.push_back(text.data());
    result.push_back(nullptr);
    return result;
  }

  pid_t id_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

/// A temporary folder that only this user can enter.
class PrivateFolder {
 public:
  PrivateFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "fulmen-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw IoError{name, std::generic_category().message(errno)};
    path_ = std::filesystem::absolute(name);
  }

  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;

  ~PrivateFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fulmen::detail
