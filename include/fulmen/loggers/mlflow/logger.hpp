#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <fulmen/base/errors.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

namespace detail::mlflow {

class Outbox;
class Sender;

/// Which run on the server is meant, and how to make it if there is none.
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

}  // namespace detail::mlflow

// [mlflow-options]
/// Where an `MlflowLogger` logs. An empty option comes from the variable beside it.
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
  MlflowLogger();
  explicit MlflowLogger(MlflowLoggerOptions options);

  /// MLflow's id of the present or latest run. It is empty until the server has answered, and on all ranks but 0.
  [[nodiscard]] std::string run_id() const;

  /// Sends a file of `unsent_dir` to this logger's server now. It removes the file, or if sending fails, it throws an
  /// `IoError`.
  void send_unsent(const std::filesystem::path& file) const;

  /// A fit starts a new run. Evaluation joins the one before it, if there was one.
  void setup(auto& run, const auto& /*module*/, Stage stage) {
    begin(stage);
    if (options_.log_best_checkpoint && stage == Stage::fit && !best_checkpoint(run))
      detail::misconfigured("[MlflowLogger] log_best_checkpoint needs a ModelCheckpoint. Give the trainer one.");
  }
  void on_train_start(RunContext& run, const auto& module) { open(run, hparams(module)); }
  void on_log_metrics(RunContext& run, const auto& module, const Metrics& metrics, std::int64_t step) {
    send(run, hparams(module), metrics, step);
  }
  void on_exception() { has_failed_ = true; }

  void teardown(auto& run, const auto& module) { end(run, hparams(module), best_checkpoint(run).value_or("")); }

  [[nodiscard]] State state_dict() const;

  void load_state_dict(const State& state);

 private:
  /// The best file of the first callback that keeps one. Nothing if there is no such callback.
  static std::optional<std::filesystem::path> best_checkpoint(auto& run) {
    std::optional<std::filesystem::path> best;
    detail::for_each_callback<hooks::state_dict>(run.trainer().callbacks(), [&]([[maybe_unused]] auto& callback) {
      if constexpr (requires { callback.best_model_path(); }) {
        if (!best) best = callback.best_model_path();
      }
    });
    return best;
  }

  /// Only a run that is yet to be opened needs the hyperparameters.
  [[nodiscard]] State hparams(const auto& module) const { return sender_ ? State{} : detail::hparams_of(module); }

  void begin(Stage stage);

  bool open(const RunContext& run, const State& hparams);

  void send(const RunContext& run, const State& hparams, const Metrics& metrics, std::int64_t step);

  void end(const RunContext& run, const State& hparams, const std::filesystem::path& best);

  MlflowLoggerOptions options_;  // with the server and the run's id from MLflow's variables
  detail::mlflow::RunDescription description_;
  std::shared_ptr<detail::mlflow::Outbox> outbox_;
  std::shared_ptr<detail::mlflow::Sender> sender_;
  std::string latest_id_;
  bool has_failed_ = false;
};

}  // namespace fulmen
