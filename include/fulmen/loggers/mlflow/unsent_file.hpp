#pragma once

#include <algorithm>
#include <exception>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/run_id.hpp>
#include <fulmen/loggers/mlflow/remote_run.hpp>

// What a run could not send before its end. It is a file of JSON lines: the run, and then one batch on each line.

namespace fulmen::detail::mlflow {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunDescription, experiment, experiment_id, name, id, key, tags, start_time, is_fit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ending, status, checkpoint, time)

inline Json destination_of(const Client& client) {
  return {{"server", client.shown()}, {"workspace", client.workspace()}};
}

/// Makes a new file in the folder. `for_each_batch(write)` calls `write("params" or "metrics", entries)`.
std::filesystem::path write_unsent(const std::filesystem::path& folder, const Client& client, const RunDescription& run,
                                   const Ending& ending, const auto& for_each_batch) {
  std::filesystem::path path = folder / fmt::format("mlflow-{}-{}.jsonl", ending.time, unique_name());
  replace_file(path, [&](AtomicFile& file) {
    file.write(json_text({{"to", destination_of(client)}, {"run", run}, {"ending", ending}}) + '\n');
    for_each_batch([&](const char* kind, const Json& entries) { file.write(json_text({{kind, entries}}) + '\n'); });
  });
  return path;
}

/// The folder's files that were meant for this server and workspace, oldest first.
inline std::vector<std::filesystem::path> unsent_files(const std::filesystem::path& folder, const Client& client) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{folder, error}) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with("mlflow-") || !name.ends_with(".jsonl") || !entry.is_regular_file(error)) continue;
    std::string line;
    std::getline(std::ifstream{entry.path()}, line);
    const Json head = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (head.contains("to") && head.at("to") == destination_of(client)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// Sends the file and removes it. It may be called again after a failure, and sends no value twice.
inline void send_unsent(const std::filesystem::path& path, Client& client) {
  const FileLock lock = FileLock::try_for(path);
  if (lock.result() == FileLock::Result::busy) file_failure("another program is sending it");
  std::ifstream input{path};
  std::string line;
  if (!std::getline(input, line)) file_failure("cannot read it");
  const Json head = Json::parse(line);
  auto description = head.at("run").get<RunDescription>();
  description.is_resumed = true;
  const auto ending = head.at("ending").get<Ending>();
  RemoteRun run{client, description};
  run.open(ending.time);
  RemoteRun::Refused refused;
  while (std::getline(input, line)) {
    const Json batch = Json::parse(line);
    refused.merge(batch.contains("params") ? run.send_params(batch.at("params"))
                                           : run.send_metrics(batch.at("metrics")));
  }
  if (input.bad()) file_failure("cannot read it");
  run.end(ending);
  if (!refused.empty())
    file_failure(fmt::format("the server refuses '{}' ({})", refused.begin()->first, refused.begin()->second));
  std::filesystem::remove(path);
}

}  // namespace fulmen::detail::mlflow
