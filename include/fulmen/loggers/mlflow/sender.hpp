#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <fulmen/base/metrics.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/loggers/mlflow/outbox.hpp>
#include <fulmen/loggers/mlflow/remote_run.hpp>
#include <fulmen/loggers/mlflow/unsent_file.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail::mlflow {

/// Sends one run from a thread of its own. Whatever fails is tried again, and what is left at the end goes to a file.
class Sender {
 public:
  Sender(const MlflowLoggerOptions& options, RunDescription description, const State& hparams,
         std::shared_ptr<Outbox> outbox)
      : unsent_dir_{options.unsent_dir},
        outbox_{std::move(outbox)},
        client_{options.tracking_uri, abort_.get_token(), options.artifact_server},
        run_{client_, std::move(description)},
        params_(params_of(hparams)),
        thread_{[this] { work(); }} {}
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender() { stop(); }

  void add(const Metrics& metrics, std::int64_t step) {
    outbox_->add(metrics, step);
    if (outbox_->has_full_batch()) changed_.notify_all();
  }

  /// Empty until the server has told it.
  [[nodiscard]] std::string run_id() const {
    const std::scoped_lock lock{mutex_};
    return id_;
  }

  /// Sends what is left and the ending, for at most `timeout`.
  void finish(const Ending& ending, std::chrono::duration<double> timeout) {
    const auto limit = std::chrono::duration_cast<Clock::duration>(timeout);
    std::unique_lock lock{mutex_};
    ending_ = ending;
    outage_deadline_ = Clock::now() + limit;
    refusal_deadline_ = Clock::now() + std::min<Clock::duration>(limit / 2, std::chrono::seconds{5});
    changed_.notify_all();
    changed_.wait_until(lock, outage_deadline_, [&] { return has_ended_; });
    lock.unlock();
    stop();
    if (!has_sent_ending_ || outbox_->size() > 0 || !params_.empty()) keep_unsent(ending);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr const char* too_slow = "finish_timeout has passed";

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

  /// It does not throw, because the program may have yet to save its model.
  void keep_unsent(Ending ending) const {
    if (has_sent_ending_) ending.checkpoint.clear();
    const auto write_to = [&](const std::filesystem::path& folder) {
      return write_unsent(folder, client_, run_.description(), ending, [&](const auto& write) {
        for (const Json& batch : params_) write("params", batch);
        outbox_->for_each([&](const Json& batch) { write("metrics", batch); });
      });
    };
    std::string fate;
    try {
      try {
        fate = fmt::format("They are kept in {}, which the next run sends", write_to(unsent_dir_).string());
      } catch (const IoError& error) {
        fate = fmt::format("They are kept in {}, for send_unsent, as unsent_dir failed ({})",
                           write_to(std::filesystem::temp_directory_path()).string(), error.what());
      }
    } catch (const std::exception& error) {
      fate = fmt::format("They are lost, as neither unsent_dir nor the temporary folder takes them ({})", error.what());
    }
    warn(fmt::format("[MlflowLogger] {} still lacks {} values{}{} ({}). {}.", client_.shown(), outbox_->size(),
                     params_.empty() ? "" : ", hyperparameters", has_sent_ending_ ? "" : " and the end of the run",
                     obstacle_, fate));
  }

  void work() noexcept {
    try {
      try {
        send_until_the_end();
      } catch (const std::exception& error) {
        report(Failure{error.what(), /*its_status=*/200});
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the warnings' sink threw, and nobody is left to tell
    }
    const std::scoped_lock lock{mutex_};
    has_ended_ = true;
    changed_.notify_all();
  }

  void send_until_the_end() {
    using namespace std::chrono_literals;
    std::chrono::milliseconds pause{0};  // between attempts that fail
    while (!has_sent_ending_ && !abort_.stop_requested()) {
      try {
        send_round();
        pause = 0ms;
      } catch (const Failure& failure) {
        report(failure);
        pause = std::clamp(2 * pause, 100ms, 3200ms);
        const auto next = Clock::now() + std::max<std::chrono::milliseconds>(pause, failure.retry_after);
        const bool is_refusal = dynamic_cast<const Refusal*>(&failure) != nullptr;
        const Clock::time_point& deadline = is_refusal ? refusal_deadline_ : outage_deadline_;
        std::unique_lock lock{mutex_};
        if (changed_.wait_until(lock, abort_.get_token(), next, [&] { return next > deadline; })) return;
      }
    }
  }

  /// Sends all that waits, and then collects values for a second. It is done again if it throws.
  void send_round() {
    if (id_.empty()) open();
    std::unique_lock lock{mutex_};
    const std::optional<Ending> ending = ending_;  // read first, so that all values are in the outbox by then
    const Clock::time_point deadline = refusal_deadline_;
    lock.unlock();

    const bool had_values = outbox_->size() > 0;
    RemoteRun::Refused refused = send_params();
    refused.merge(outbox_->send(run_));
    if (!refused.empty()) {
      report(Failure{fmt::format("it refuses '{}' with {}", refused.begin()->first, refused.begin()->second), 400});
    } else if (had_values) {
      reported_.reset();
      obstacle_ = too_slow;
    }

    if (ending && (refused.empty() || Clock::now() > deadline)) {
      run_.end(*ending);
      has_sent_ending_ = true;
      return;
    }
    lock.lock();
    changed_.wait_for(lock, abort_.get_token(), std::chrono::seconds{1},
                      [&] { return (ending_ && !ending) || outbox_->has_full_batch(); });
  }

  /// Earlier runs' files go first, as one of them may be an earlier part of this run.
  void open() {
    const std::string id = run_.open();
    const auto files = unsent_files(unsent_dir_, client_);
    for (const std::filesystem::path& file : files) {
      try {
        send_unsent(file, client_);
      } catch (const std::exception& error) {
        const auto* outage = dynamic_cast<const Outage*>(&error);
        if (outage != nullptr && outage->retry_after.count() > 0) throw;
        if (std::error_code unknown; exists(file, unknown) && !abort_.stop_requested())
          warn(fmt::format("[MlflowLogger] {} stays for the next run to send: {}", file.string(), error.what()));
      }
    }
    if (!files.empty()) run_.open();
    const std::scoped_lock lock{mutex_};
    id_ = id;
  }

  RemoteRun::Refused send_params() {
    RemoteRun::Refused refused;
    for (auto batch = params_.begin(); batch != params_.end();) {
      refused.merge(run_.send_params(*batch));
      std::erase_if(batch->get_ref<Json::array_t&>(),
                    [&](const Json& entry) { return !refused.contains(entry.at("key").get<std::string>()); });
      batch = batch->empty() ? params_.erase(batch) : batch + 1;
    }
    return refused;
  }

  /// Warns once, until values get through or the server gives another kind of answer.
  void report(const Failure& failure) {
    if (abort_.stop_requested()) return;
    obstacle_ = failure.what();
    const std::int64_t kind = failure.status < 500 ? failure.status : 0;
    if (std::exchange(reported_, kind) == kind) return;
    warn(fmt::format("[MlflowLogger] cannot log to {} ({}). Training goes on, and values are kept until it takes them.",
                     client_.shown(), obstacle_));
  }

  std::stop_source abort_;
  std::filesystem::path unsent_dir_;
  std::shared_ptr<Outbox> outbox_;

  // The thread's own, until it is joined.
  Client client_;
  RemoteRun run_;
  std::vector<Json> params_;
  std::string obstacle_ = too_slow;
  std::optional<std::int64_t> reported_;
  bool has_sent_ending_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string id_;
  std::optional<Ending> ending_;
  Clock::time_point outage_deadline_ = Clock::time_point::max();
  Clock::time_point refusal_deadline_ = Clock::time_point::max();  // a refusal seldom passes, so it gets less time
  bool has_ended_ = false;

  std::thread thread_;
};

}  // namespace fulmen::detail::mlflow
