#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>

#include <fmt/format.h>

#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/base/os/process.hpp>

namespace fulmen::detail {

Variables current_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Process::Process(std::vector<std::string> command, const Variables& variables, const std::filesystem::path& output) {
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

Process::~Process() {
  if (!running()) return;
  kill(id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Process::ask_to_end() {
  if (running()) kill(id_, SIGTERM);
}

bool Process::running() {
  if (ended_) return false;
  const pid_t found = waitpid(id_, &status_, WNOHANG);
  if (found < 0) status_ = unknown;  // the program ignores SIGCHLD, or reaps children itself
  ended_ = found != 0;
  return !ended_;
}

std::optional<std::string> Process::failure() {
  if (running() || status_ == 0) return std::nullopt;
  if (status_ == unknown) return "ended, but this program took its exit status away";
  if (WIFSIGNALED(status_)) return fmt::format("was killed by signal {}", WTERMSIG(status_));
  if (WEXITSTATUS(status_) == not_started) return "could not be started";
  return fmt::format("exited with status {}", WEXITSTATUS(status_));
}

std::vector<char*> Process::pointers(std::vector<std::string>& texts) {
  std::vector<char*> result;
  result.reserve(texts.size() + 1);
  for (std::string& text : texts) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

}  // namespace fulmen::detail
