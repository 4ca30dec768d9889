#pragma once

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/process.hpp>
#include <fulmen/loggers/mlflow/answers.hpp>
#include <fulmen/loggers/mlflow/client.hpp>
#include <fulmen/mlflow.hpp>

#include "files.hpp"
#include "temp_dir.hpp"

namespace support {

inline void wait_until(const auto& holds) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes{2};
  while (!holds()) {
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error{"it did not happen within two minutes"};
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
}

/// The address of the real server that `dev` has started, once it answers. Empty if there is none.
inline std::string mlflow_server() {
  std::string uri = fulmen::detail::environment_variable("FULMEN_MLFLOW_URI");
  wait_until([&] {
    try {
      return uri.empty() ||
             fulmen::detail::mlflow::Client{uri, {}}.get("experiments/get", "experiment_id", "0").is_object();
    } catch (const fulmen::detail::mlflow::Outage&) {
      return false;
    }
  });
  return uri;
}

/// loggers/relay.py, which leads to that server.
class Relay {
 public:
  explicit Relay(const std::string& python, std::vector<std::string> options = {})
      : process_{command(python, std::move(options)), fulmen::detail::current_variables(), folder / "log"} {
    wait_until([&] { return exists(folder / "address"); });
  }

  [[nodiscard]] std::string uri() const { return read_bytes(folder / "address"); }
  /// A line for each so far: the method, the path, the credentials in brackets, and the workspace.
  [[nodiscard]] std::string requests() const { return read_bytes(folder / "requests"); }
  void set_mode(const std::string& mode) const { fulmen::detail::write_text_file(folder / "mode", mode); }

  TempDir folder;

 private:
  [[nodiscard]] std::vector<std::string> command(const std::string& python, std::vector<std::string> options) const {
    options.insert(options.begin(), {python, FULMEN_SOURCE_DIR "/tests/loggers/relay.py", folder.path()});
    return options;
  }

  fulmen::detail::Process process_;
};

}  // namespace support
