#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>

#include <fulmen/loggers/mlflow/client.hpp>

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

}  // namespace fulmen::detail::mlflow
