#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/loggers/hparams.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/loggers/mlflow/sender.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [mlflow-options]
/// Where an `MlflowLogger` logs. What is left empty comes from the variable that is named beside it.
struct MlflowLoggerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::string artifact_server{};  ///< Another server, as "https://...", that may get the credentials with an upload.
  std::string experiment{};       ///< Made if need be. MLFLOW_EXPERIMENT_NAME, MLFLOW_EXPERIMENT_ID, or "Default".
  std::chrono::duration<double> finish_timeout = std::chrono::seconds{30};  ///< The longest wait at a run's end.
  bool log_best_checkpoint = false;           ///< Uploads the best file of the first `ModelCheckpoint` after a fit.
  std::string run_id{};                       ///< A run to join, in place of a new one. MLFLOW_RUN_ID.
  std::string run_name{};                     ///< By default the server invents one.
  std::map<std::string, std::string> tags{};  ///< Of a new run.
  std::string tracking_uri{};                 ///< The server, as "https://...". MLFLOW_TRACKING_URI.
  std::filesystem::path unsent_dir = "mlflow_unsent";  ///< Keeps what the server lacks at a run's end.
};
// [/mlflow-options]

/// Sends hyperparameters, metrics and the final status to an MLflow server. Training never waits for it.
class MlflowLogger {
 public:
  MlflowLogger() : MlflowLogger{MlflowLoggerOptions{}} {}
  explicit MlflowLogger(MlflowLoggerOptions options) : options_{std::move(options)} {
    detail::OptionChecks{"MlflowLogger"}.require(
        options_.finish_timeout.count() >= 0 && options_.finish_timeout.count() <= 1e9, "finish_timeout",
        "from 0 to 1e9 seconds", options_.finish_timeout.count());
    const auto or_variable = [](const std::string& given, const char* name) {
      return given.empty() ? detail::environment_variable(name) : given;
    };
    const std::string experiment = or_variable(options_.experiment, "MLFLOW_EXPERIMENT_NAME");
    options_.run_id = or_variable(options_.run_id, "MLFLOW_RUN_ID");
    to_ = {.tracking_uri = or_variable(options_.tracking_uri, "MLFLOW_TRACKING_URI"),
           .artifact_server = options_.artifact_server,
           .unsent_dir = detail::FixedPath{options_.unsent_dir}.full()};
    description_ = {.experiment = experiment.empty() ? "Default" : experiment,
                    .experiment_id = experiment.empty() ? detail::environment_variable("MLFLOW_EXPERIMENT_ID") : "",
                    .name = options_.run_name,
                    .id = {},
                    .key = {},
                    .tags = options_.tags};
    [[maybe_unused]] const detail::mlflow::Client checked{to_.tracking_uri, {}, to_.artifact_server};
  }

  /// MLflow's id of the present or latest run. It is empty until the server has answered, and on all ranks but 0.
  [[nodiscard]] std::string run_id() const { return sender_ ? sender_->run_id() : latest_id_; }

  /// Sends a file of `unsent_dir` to this logger's server now, and removes it. If that fails, it throws an `IoError`.
  void send_unsent(const std::filesystem::path& file) const {
    detail::mlflow::Client client{to_.tracking_uri, {}, to_.artifact_server};
    try {
      detail::mlflow::send_unsent(file, client);
    } catch (const std::exception& error) {
      throw IoError{file, fmt::format("it stays, as it could not be sent to {}: {}", client.shown(), error.what())};
    }
  }

  /// A fit starts a new run. Evaluation joins the one before it, if there was one.
  void setup(auto& run, const auto& /*module*/, Stage stage) {
    description_.is_fit = stage == Stage::fit;
    description_.is_resumed = false;
    description_.start_time = detail::mlflow::milliseconds_now();
    outbox_ = std::make_shared<detail::mlflow::Outbox>();
    if (description_.is_fit || description_.key.empty()) {
      description_.id = options_.run_id;
      description_.key = detail::unique_name() + detail::unique_name();
    }
    has_failed_ = false;
    if (options_.log_best_checkpoint && stage == Stage::fit && !best_checkpoint(run))
      detail::misconfigured("[MlflowLogger] log_best_checkpoint needs a ModelCheckpoint. Give the trainer one.");
  }
  void on_train_start(RunContext& run, const auto& module) { open(run, module); }
  void on_log_metrics(RunContext& run, const auto& module, const Metrics& metrics, std::int64_t step) {
    // The resumed fit will close this epoch, and MLflow could not take back the means of its first part.
    if (run.epoch_cut_short() && run.stop_reason() == StopReason::signal) return;
    if (open(run, module)) sender_->add(metrics, step);
  }
  void on_exception() { has_failed_ = true; }

  void teardown(auto& run, const auto& module) {
    // A fit that is resumed at its very end trains no more, but may still owe values and its status.
    if (description_.is_fit && description_.is_resumed && !has_failed_) open(run, module);
    const auto sender = std::exchange(sender_, nullptr);
    if (!sender) return;
    const char* status = run.stop_reason() == StopReason::signal ? "KILLED" : "FINISHED";
    if (has_failed_ || run.stop_reason() == StopReason::non_finite) status = "FAILED";
    const bool uploads = options_.log_best_checkpoint && run.entry_point() == Stage::fit;
    const std::filesystem::path best = uploads ? best_checkpoint(run).value_or("") : "";
    sender->finish({status, best.empty() ? best : absolute(best), detail::mlflow::milliseconds_now()},
                   options_.finish_timeout);
    latest_id_ = sender->run_id();
  }

  /// The values that the server has not confirmed are saved too, so that a kill loses none from before the checkpoint.
  [[nodiscard]] State state_dict() const {
    return {{"id", description_.id}, {"key", description_.key}, {"unsent", outbox_->state()}};
  }
  void load_state_dict(const State& state) {
    const auto key = state.at("key").as<std::string>();
    if (key.find_first_not_of("0123456789abcdef") != std::string::npos)
      throw StateError{"its MLflow run has a strange key"};
    if (options_.run_id.empty()) description_.id = state.at("id").as<std::string>();
    description_.key = key;
    if (sender_) return;  // a run that goes on has lost nothing
    const State* unsent = state.find("unsent");
    outbox_ = unsent != nullptr ? std::make_shared<detail::mlflow::Outbox>(*unsent)
                                : std::make_shared<detail::mlflow::Outbox>();
    description_.is_resumed = true;
  }

 private:
  /// Nothing if no callback could have one.
  static std::optional<std::filesystem::path> best_checkpoint(auto& run) {
    std::optional<std::filesystem::path> best;
    detail::for_each_callback<hooks::state_dict>(run.trainer().callbacks(), [&]([[maybe_unused]] auto& callback) {
      if constexpr (requires { callback.best_model_path(); }) {
        if (!best) best = callback.best_model_path();
      }
    });
    return best;
  }

  bool open(const RunContext& run, const auto& module) {
    if (!detail::LogFolder::is_writing(run)) return false;
    if (sender_) return true;
    sender_ = std::make_shared<detail::mlflow::Sender>(to_, description_, detail::hparams_of(module), outbox_);
    return true;
  }

  MlflowLoggerOptions options_;
  detail::mlflow::Destination to_;
  detail::mlflow::RunDescription description_;
  std::shared_ptr<detail::mlflow::Outbox> outbox_ = std::make_shared<detail::mlflow::Outbox>();
  std::shared_ptr<detail::mlflow::Sender> sender_;
  std::string latest_id_;
  bool has_failed_ = false;
};

}  // namespace fulmen
