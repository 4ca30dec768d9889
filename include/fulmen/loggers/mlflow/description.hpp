#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace fulmen::detail::mlflow {

struct Destination {
  std::string tracking_uri;
  std::string artifact_server;
  std::filesystem::path unsent_dir;
};

struct RunDescription {
  std::string experiment;  ///< By name, unless there is an id.
  std::string experiment_id;
  std::string name;
  std::string id;   ///< Of a run that exists, or empty.
  std::string key;  ///< Tags a new run, so that it is found again though the server never told its id.
  std::map<std::string, std::string> tags;
  std::int64_t start_time = 0;
  bool is_fit = false;
  bool is_resumed = false;  ///< Whether the server may have some of its values already.
};

}  // namespace fulmen::detail::mlflow
