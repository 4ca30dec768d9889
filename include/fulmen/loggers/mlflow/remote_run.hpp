#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <fulmen/loggers/mlflow/client.hpp>
#include <fulmen/loggers/mlflow/logger.hpp>
#include <fulmen/loggers/mlflow/names.hpp>

namespace fulmen::detail::mlflow {

/// The values that a run had on the server before it was resumed. MLflow cannot take a value back, so the steps that
/// are trained again must not send theirs again. It fetches only what such steps could repeat.
class History {
 public:
  History() = default;
  /// `latest` has each metric's value at its highest step.
  History(std::string run_id, const Json& latest) : run_id_{std::move(run_id)} {
    for (const Json& entry : latest) metrics_[entry.at("key").get<std::string>()].last_step = value_of(entry).first;
  }

  bool has(Client& client, const Json& entry) {
    const auto found = metrics_.find(entry.at("key").get<std::string>());
    const Value value = value_of(entry);
    if (found == metrics_.end() || value.first > found->second.last_step) return false;
    if (value.first < found->second.first_step) fetch(client, found->first, found->second, value.first);
    return found->second.values.contains(value);
  }

 private:
  using Value = std::pair<std::int64_t, double>;  // at a step

  struct Metric {
    std::int64_t first_step = std::numeric_limits<std::int64_t>::max();  ///< Of those that have been fetched.
    std::int64_t last_step = 0;
    std::set<Value> values;
  };

  /// MLflow's databases keep an infinity as the largest number. That leaves infinity free to stand for NaN.
  static Value value_of(const Json& entry) {
    const Json value = entry.value("value", Json(0));
    const auto step = entry.value("step", std::int64_t{0});
    constexpr double largest = std::numeric_limits<double>::max();
    if (value.is_number()) return {step, value.get<double>()};
    if (value == "NaN") return {step, std::numeric_limits<double>::infinity()};
    return {step, value == "Infinity" ? largest : -largest};
  }

  void fetch(Client& client, const std::string& key, Metric& metric, std::int64_t first_step) const {
    std::string page;
    do {
      const std::string query = fmt::format("run_id={}&max_results=25000&{}metric_key", percent_encoded(run_id_),
                                            page.empty() ? "" : "page_token=" + percent_encoded(page) + '&');
      const Json reply = client.get("metrics/get-history", query, key);
      for (const Json& entry : reply.value("metrics", Json::array())) {
        if (const Value value = value_of(entry); value.first >= first_step) metric.values.insert(value);
      }
      page = reply.value("next_page_token", "");
    } while (!page.empty());
    metric.first_step = first_step;
  }

  std::string run_id_;
  std::map<std::string, Metric> metrics_;
};

inline std::int64_t milliseconds_now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

/// How a run has ended.
struct Ending {
  std::string status;
  std::string checkpoint;  ///< To upload, or empty.
  std::int64_t time = 0;
};

/// A run on the server. Each call may be repeated after a `Failure`, without harm.
class RemoteRun {
 public:
  /// The server's reason for each key whose entries it refused.
  using Refused = std::map<std::string, std::string>;

  RemoteRun(Client& client, RunDescription description) : client_{&client}, wanted_{std::move(description)} {}

  [[nodiscard]] const RunDescription& description() const { return wanted_; }

  /// Finds the run or makes it, and returns its id. Given the time at which it ended, a later ending stands.
  const std::string& open(std::optional<std::int64_t> ended = {}) {
    const Json run = find_or_make();
    const Json& info = run.at("info");
    const Json data = run.value("data", Json::object());
    id_ = info.at("run_id");
    artifacts_ = info.value("artifact_uri", "");
    for (const Json& param : data.value("params", Json::array())) params_[param.at("key")] = param.value("value", "");
    for (const Json& tag : data.value("tags", Json::array())) tags_.insert(tag.at("key").get<std::string>());
    if (wanted_.is_resumed) history_ = History{id_, data.value("metrics", Json::array())};
    keeps_status_ = (!wanted_.is_fit && info.value("status", "RUNNING") != "RUNNING") ||
                    (ended && info.value("end_time", std::int64_t{0}) > *ended);
    if (!keeps_status_ && !ended) client_->post("runs/update", {{"run_id", id_}, {"status", "RUNNING"}});
    return id_;
  }

  Refused send_metrics(const Json& entries) { return send("metrics", entries); }

  /// MLflow never changes a parameter, so a fit's other value becomes a tag.
  Refused send_params(const Json& entries) {
    Json params = Json::array();
    Json tags = Json::array();
    for (const Json& entry : entries) {
      const std::string key = entry.at("key");
      auto known = params_.find(key);
      if (known == params_.end()) known = params_.find(in_ascii(key));
      if (known == params_.end()) {
        params.push_back(entry);
      } else if (const std::string tag = "changed." + known->first;
                 wanted_.is_fit && (entry.at("value") != known->second || tags_.contains(tag))) {
        tags.push_back({{"key", shortened(tag, 250)}, {"value", shortened(entry.at("value"), 5000)}});
      }
    }
    if (!tags.empty()) client_->post("runs/log-batch", {{"run_id", id_}, {"tags", tags}});
    return send("params", params);
  }

  void end(const Ending& ending) {
    if (!keeps_status_)
      client_->post("runs/update", {{"run_id", id_}, {"status", ending.status}, {"end_time", ending.time}});
    keeps_status_ = true;
    if (ending.checkpoint.empty()) return;
    if (const auto obstacle = client_->upload(ending.checkpoint, artifacts_ + "/checkpoints"))
      warn(fmt::format("[MlflowLogger] {} was not uploaded: {}.", ending.checkpoint, *obstacle));
  }

 private:
  /// The server refuses a whole batch for one key, so then each key goes alone.
  Refused send(std::string_view kind, const Json& entries) {
    try {
      Json wanted = Json::array();
      for (Json entry : entries) {
        if (const std::string key = entry.at("key"); needs_ascii_.contains(key)) entry["key"] = in_ascii(key);
        if (kind != "metrics" || !history_.has(*client_, entry)) wanted.push_back(std::move(entry));
      }
      if (!wanted.empty()) client_->post("runs/log-batch", {{"run_id", id_}, {std::string{kind}, wanted}});
      return {};
    } catch (const Refusal& refusal) {
      std::map<std::string, Json> by_key;
      for (const Json& entry : entries) by_key[entry.at("key")].push_back(entry);
      if (by_key.size() > 1) {
        Refused refused;
        for (const auto& [key, own] : by_key) refused.merge(send(kind, own));
        return refused;
      }
      // Only the server knows which characters it takes for letters.
      const std::string& key = by_key.begin()->first;
      const std::string reason = refusal.what();
      const bool is_misspelled = in_ascii(key) != key && reason.find("may only contain") != std::string::npos;
      if (is_misspelled && needs_ascii_.insert(key).second) return send(kind, entries);
      return {{key, reason}};
    }
  }

  std::string experiment_id() {
    if (!wanted_.experiment_id.empty()) return wanted_.experiment_id;
    const auto find = [&] {
      return client_->get("experiments/get-by-name", "experiment_name", wanted_.experiment)
          .at("experiment")
          .at("experiment_id");
    };
    try {
      return find();
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_DOES_NOT_EXIST") throw;
    }
    try {
      return client_->post("experiments/create", {{"name", wanted_.experiment}}).at("experiment_id");
    } catch (const Refusal& refusal) {
      if (refusal.code != "RESOURCE_ALREADY_EXISTS") throw;  // another program was faster
    }
    return find();
  }

  Json find_or_make() {
    if (!wanted_.id.empty()) return client_->get("runs/get", "run_id", wanted_.id).at("run");
    const std::string experiment = experiment_id();
    const Json found = client_->post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                                     {"filter", fmt::format("tags.`fulmen.run` = '{}'", wanted_.key)}});
    if (found.contains("runs") && !found.at("runs").empty()) return found.at("runs").at(0);
    Json body{{"experiment_id", experiment}, {"start_time", wanted_.start_time}};
    if (!wanted_.name.empty()) body["run_name"] = wanted_.name;
    std::map<std::string, std::string> tags = wanted_.tags;
    tags["fulmen.run"] = wanted_.key;
    for (const auto& [key, value] : tags) body["tags"].push_back({{"key", key}, {"value", value}});
    return client_->post("runs/create", body).at("run");
  }

  Client* client_;
  RunDescription wanted_;
  std::string id_;
  std::string artifacts_;
  bool keeps_status_ = false;  // an evaluation leaves that of the fit
  std::map<std::string, std::string> params_;
  std::set<std::string> tags_;
  History history_;
  std::set<std::string> needs_ascii_;
};

}  // namespace fulmen::detail::mlflow
