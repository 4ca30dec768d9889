#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <fulmen/base/metrics.hpp>
#include <fulmen/loggers/hparams.hpp>
#include <fulmen/loggers/mlflow/backlog.hpp>
#include <fulmen/loggers/mlflow/names.hpp>
#include <fulmen/loggers/mlflow/remote_run.hpp>

namespace fulmen::detail::mlflow {

/// Sends one run's values from a thread of its own, and tries again for as long as the server is away.
class Sender {
 public:
  Sender(RunDescription description, const State& hparams)
      : run_{std::move(description), abort_.get_token()}, params_(params_of(hparams)), thread_{[this] { work(); }} {}
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender() { stop(); }

  void add(const Metrics& metrics, std::int64_t step) {
    const std::int64_t now = milliseconds_now();
    const std::scoped_lock lock{mutex_};
    if (has_ended_) return;
    for (const auto& [name, value] : metrics) backlog_.push({keys_.index_of(name), step, now, value});
    if (backlog_.has_full_batch()) changed_.notify_all();
  }

  /// Empty until the server has told it.
  [[nodiscard]] std::string run_id() const {
    const std::scoped_lock lock{mutex_};
    return id_;
  }

  /// Sends what is left, the status and the checkpoint, if there is one, for at most `timeout`.
  void finish(std::string status, std::filesystem::path checkpoint, std::chrono::duration<double> timeout) {
    std::unique_lock lock{mutex_};
    ending_ = {std::move(status), std::move(checkpoint)};
    changed_.notify_all();
    const bool in_time = changed_.wait_for(lock, timeout, [&] { return has_ended_; });
    lock.unlock();
    stop();
    if (!in_time && !is_complete_) {
      warn(fmt::format("[MlflowLogger] after finish_timeout ({} s), {} still lacks {} values{}.", timeout.count(),
                       run_.server(), backlog_.size() + batch_.size(),
                       has_status_ ? " and the checkpoint" : " and the final status"));
    }
    if (backlog_.lost() > 0)
      warn(fmt::format("[MlflowLogger] {} values are lost: the folder for temporary files had no room.",
                       backlog_.lost()));
  }

 private:
  struct Ending {
    std::string status;
    std::filesystem::path checkpoint;
  };

  /// In batches that stay below MLflow's 100 parameters and 1 MB, even if each letter must be escaped.
  static std::vector<Json> params_of(const State& hparams) {
    std::vector<Json> batches;
    Keys keys;
    for (const auto& [name, value] : hparams.is<State::Dict>() ? flattened(hparams) : State::Dict{}) {
      if (batches.empty() || batches.back().size() == 25) batches.emplace_back();
      const std::string text = value.is<std::string>() ? value.as<std::string>() : yaml_value(value);
      batches.back().push_back({{"key", keys[keys.index_of(name)]}, {"value", shortened(text, 6000)}});
    }
    return batches;
  }

  void stop() {
    abort_.request_stop();
    if (thread_.joinable()) thread_.join();
  }

  void work() noexcept {
    try {
      try {
        send_until_the_end();
      } catch (const std::exception& error) {
        warn(fmt::format("[MlflowLogger] {} gets nothing more of this run: {}", run_.server(), error.what()));
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the warnings' sink threw, and nobody is left to tell
    }
    const std::scoped_lock lock{mutex_};
    has_ended_ = true;
    changed_.notify_all();
  }

  void send_until_the_end() {
    using namespace std::chrono_literals;
    std::chrono::milliseconds pause{0};  // between attempts, while there is an outage
    while (!is_complete_ && !abort_.stop_requested()) {
      try {
        send_next();
        pause = 0ms;
      } catch (const Outage& outage) {
        if (!std::exchange(is_in_outage_, true) && !abort_.stop_requested()) {
          warn(fmt::format(
              "[MlflowLogger] cannot log to {} ({}). Training goes on, and values are kept until it answers.",
              run_.server(), outage.what()));
        }
        pause = std::clamp(2 * pause, 100ms, 3200ms);
        std::unique_lock lock{mutex_};
        changed_.wait_for(lock, abort_.get_token(), pause, [] { return false; });
      }
    }
  }

  /// One piece of work, which is done again if it throws.
  void send_next() {
    if (id_.empty()) {
      const std::string& id = run_.open();
      const std::scoped_lock lock{mutex_};
      id_ = id;
    } else if (!params_.empty()) {
      run_.send("params", params_.back());
      params_.pop_back();
    } else if (!batch_.empty()) {
      run_.send("metrics", batch_);
      batch_.clear();
      is_in_outage_ = false;
    } else if (const std::optional<Ending> ending = wait_for_batch()) {
      if (!has_status_) run_.set_status(ending->status);
      has_status_ = true;
      if (!ending->checkpoint.empty()) run_.upload_checkpoint(ending->checkpoint);
      is_complete_ = true;
    }
  }

  /// Collects values for a second. Returns the ending once none are left.
  std::optional<Ending> wait_for_batch() {
    std::unique_lock lock{mutex_};
    changed_.wait_for(lock, abort_.get_token(), std::chrono::seconds{1},
                      [&] { return ending_ || backlog_.has_full_batch(); });
    if (backlog_.size() == 0) return ending_;
    const std::vector<Point> points = backlog_.take();
    std::vector<std::string> keys;
    keys.reserve(points.size());
    for (const Point& point : points) keys.push_back(keys_[point.key]);
    lock.unlock();
    for (auto key = keys.begin(); const Point& point : points) {
      Json value = point.value;  // JSON has no numbers for the others, and Protobuf reads these words
      if (std::isinf(point.value)) value = point.value > 0 ? "Infinity" : "-Infinity";
      if (std::isnan(point.value)) value = "NaN";
      batch_.push_back({{"key", *key++}, {"value", value}, {"timestamp", point.milliseconds}, {"step", point.step}});
    }
    return std::nullopt;
  }

  std::stop_source abort_;

  // The thread's own, until it is joined.
  RemoteRun run_;
  std::vector<Json> params_;
  Json batch_;
  bool is_in_outage_ = false;  // until values get through
  bool has_status_ = false;
  bool is_complete_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Keys keys_;
  Backlog backlog_;
  std::string id_;
  std::optional<Ending> ending_;
  bool has_ended_ = false;

  std::thread thread_;
};

}  // namespace fulmen::detail::mlflow
