#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <fulmen/loggers/mlflow/client.hpp>
#include <fulmen/loggers/mlflow/names.hpp>

namespace fulmen::detail::mlflow {

inline std::int64_t milliseconds_now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

struct RunDescription {
  std::string tracking_uri;
  std::string experiment;  ///< By name, unless there is an id.
  std::string experiment_id;
  std::string name;
  std::string id;   ///< Of a run that exists, or empty.
  std::string key;  ///< Tags a new run, so that it is found again though the server never told its id.
  std::map<std::string, std::string> tags;
  bool is_fit = false;
};

/// A run on the server. Each call may be repeated after an `Outage`, without harm.
class RemoteRun {
 public:
  RemoteRun(RunDescription description, std::stop_token abort)
      : wanted_{std::move(description)}, client_{wanted_.tracking_uri, std::move(abort)} {}

  [[nodiscard]] std::string server() const { return client_.shown(); }

  /// Finds the run or makes it, and returns its id.
  const std::string& open() {
    const Json run = find_or_make();
    const Json& info = run.at("info");
    const Json data = run.value("data", Json::object());
    for (const Json& param : data.value("params", Json::array())) params_[param.at("key")] = param.value("value", "");
    keeps_status_ = !wanted_.is_fit && info.value("status", "RUNNING") != "RUNNING";
    id_ = info.at("run_id");
    artifacts_ = info.value("artifact_uri", "");
    set_status("RUNNING");
    return id_;
  }

  /// `kind` is "metrics" or "params". The server refuses a whole batch for one name, so then each goes alone.
  void send(const char* kind, const Json& entries) {
    Json wanted = Json::array();
    for (const Json& entry : entries) {
      const std::string key = entry.at("key");
      if (kind == std::string_view{"params"} && has_param(key, entry.at("value"))) continue;
      if (refused_.contains({kind, needs_ascii_.contains(key) ? in_ascii(key) : key})) continue;
      wanted.push_back(entry);
      if (needs_ascii_.contains(key)) wanted.back()["key"] = in_ascii(key);
    }
    if (wanted.empty()) return;
    try {
      client_.post("runs/log-batch", {{"run_id", id_}, {kind, wanted}});
    } catch (const Refusal& refusal) {
      std::map<std::string, Json> by_key;
      for (const Json& entry : wanted) by_key[entry.at("key")].push_back(entry);
      for (const auto& [key, own] : by_key) {
        if (by_key.size() > 1) {
          send(kind, own);
        } else if (in_ascii(key) != key) {  // only the server knows which characters it takes for letters
          needs_ascii_.insert(key);
          send(kind, own);
        } else {
          refused_.emplace(kind, key);
          warn(fmt::format("[MlflowLogger] the server refuses '{}' among the {}: {}", key, kind, refusal.what()));
        }
      }
    }
  }

  void upload_checkpoint(const std::filesystem::path& file) try {
    constexpr std::string_view scheme = "mlflow-artifacts:";
    if (!artifacts_.starts_with(scheme))
      throw Refusal{"", "the server does not take this experiment's artifacts. Start it with --serve-artifacts"};
    const std::string_view place = std::string_view{artifacts_}.substr(scheme.size());
    const std::size_t path = place.find('/', place.starts_with("//") ? 2 : 0) + 1;
    client_.upload(file, fmt::format("{}/checkpoints", place.substr(path)));
  } catch (const Refusal& refusal) {
    warn(fmt::format("[MlflowLogger] {} was not uploaded: {}.", file.string(), refusal.what()));
  }

  void set_status(std::string_view status) {
    if (keeps_status_) return;
    Json body{{"run_id", id_}, {"status", status}};
    if (status != "RUNNING") body["end_time"] = milliseconds_now();
    client_.post("runs/update", body);
  }

 private:
  /// MLflow never changes one.
  bool has_param(const std::string& key, const std::string& value) {
    const auto known = params_.find(key);
    if (known == params_.end()) return false;
    if (wanted_.is_fit && known->second != value && refused_.emplace("params", key).second)
      warn(fmt::format("[MlflowLogger] MLflow keeps the run's first value of '{}', {:.60}.", key, known->second));
    return true;
  }

  std::string experiment_id() {
    if (!wanted_.experiment_id.empty()) return wanted_.experiment_id;
    const auto find = [&] {
      return client_.get("experiments/get-by-name", "experiment_name", wanted_.experiment)
          .at("experiment")
          .at("experiment_id");
    };
    try {
      return find();
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_DOES_NOT_EXIST") throw;
    }
    try {
      return client_.post("experiments/create", {{"name", wanted_.experiment}}).at("experiment_id");
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_ALREADY_EXISTS") throw;  // another program was faster
    }
    return find();
  }

  Json find_or_make() {
    if (!wanted_.id.empty()) return client_.get("runs/get", "run_id", wanted_.id).at("run");
    const std::string experiment = experiment_id();
    const Json found = client_.post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                                    {"filter", fmt::format("tags.`fulmen.run` = '{}'", wanted_.key)}});
    if (found.contains("runs") && !found.at("runs").empty()) return found.at("runs").at(0);
    Json body{{"experiment_id", experiment}, {"start_time", started_}};
    if (!wanted_.name.empty()) body["run_name"] = wanted_.name;
    wanted_.tags["fulmen.run"] = wanted_.key;
    for (const auto& [key, value] : wanted_.tags) body["tags"].push_back({{"key", key}, {"value", value}});
    return client_.post("runs/create", body).at("run");
  }

  RunDescription wanted_;
  Client client_;
  std::int64_t started_ = milliseconds_now();
  std::string id_;
  std::string artifacts_;
  bool keeps_status_ = false;  // an evaluation leaves that of the fit
  std::map<std::string, std::string> params_;
  std::set<std::string> needs_ascii_;
  std::set<std::pair<std::string, std::string>> refused_;
};

}  // namespace fulmen::detail::mlflow
