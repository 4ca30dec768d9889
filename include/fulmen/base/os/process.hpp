#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace fulmen::detail {

using Variables = std::map<std::string, std::string>;

Variables current_variables();

/// The cores that this process may run on.
int usable_cores();

/// A child that runs a program. It does not outlive this object, and gets SIGTERM if this process dies.
class Process {
 public:
  /// If `output` is not empty, standard output and error go to that file.
  Process(std::vector<std::string> command, const Variables& variables, const std::filesystem::path& output);

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process();

  void ask_to_end();

  [[nodiscard]] bool running();

  /// How it ended, if it has and not well.
  [[nodiscard]] std::optional<std::string> failure();

 private:
  static constexpr int not_started = 127;  // as shells report it
  static constexpr int unknown = -1;

  static std::vector<char*> pointers(std::vector<std::string>& texts);

  pid_t id_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

}  // namespace fulmen::detail
