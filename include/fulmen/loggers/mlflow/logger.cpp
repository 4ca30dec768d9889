#include <exception>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/fixed_path.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/loggers/mlflow/logger.hpp>
#include <fulmen/loggers/mlflow/sender.hpp>

namespace fulmen {

MlflowLogger::MlflowLogger() : MlflowLogger{MlflowLoggerOptions{}} {}

MlflowLogger::MlflowLogger(MlflowLoggerOptions options)
    : options_{std::move(options)}, outbox_{std::make_shared<detail::mlflow::Outbox>()} {
  detail::OptionChecks{"MlflowLogger"}.require(
      options_.finish_timeout.count() >= 0 && options_.finish_timeout.count() <= 1e9, "finish_timeout",
      "from 0 to 1e9 seconds", options_.finish_timeout.count());
  const auto or_variable = [](const std::string& given, const char* name) {
    return given.empty() ? detail::environment_variable(name) : given;
  };
  const std::string experiment = or_variable(options_.experiment, "MLFLOW_EXPERIMENT_NAME");
  options_.run_id = or_variable(options_.run_id, "MLFLOW_RUN_ID");
  options_.tracking_uri = or_variable(options_.tracking_uri, "MLFLOW_TRACKING_URI");
  options_.unsent_dir = detail::FixedPath{options_.unsent_dir}.full();
  description_ = {.experiment = experiment.empty() ? "Default" : experiment,
                  .experiment_id = experiment.empty() ? detail::environment_variable("MLFLOW_EXPERIMENT_ID") : "",
                  .name = options_.run_name,
                  .id = {},
                  .key = {},
                  .tags = options_.tags};
  [[maybe_unused]] const detail::mlflow::Client checked{options_.tracking_uri, {}, options_.artifact_server};
}

std::string MlflowLogger::run_id() const { return sender_ ? sender_->run_id() : latest_id_; }

void MlflowLogger::send_unsent(const std::filesystem::path& file) const {
  detail::mlflow::Client client{options_.tracking_uri, {}, options_.artifact_server};
  try {
    detail::mlflow::send_unsent(file, client);
  } catch (const std::exception& error) {
    throw IoError{file, fmt::format("it stays, as it could not be sent to {}: {}", client.shown(), error.what())};
  }
}

State MlflowLogger::state_dict() const {
  return {{"id", description_.id}, {"key", description_.key}, {"unsent", outbox_->state()}};
}

void MlflowLogger::load_state_dict(const State& state) {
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

void MlflowLogger::begin(Stage stage) {
  description_.is_fit = stage == Stage::fit;
  description_.is_resumed = false;
  description_.start_time = detail::mlflow::milliseconds_now();
  outbox_ = std::make_shared<detail::mlflow::Outbox>();
  if (description_.is_fit || description_.key.empty()) {
    description_.id = options_.run_id;
    description_.key = detail::unique_name() + detail::unique_name();
  }
  has_failed_ = false;
}

bool MlflowLogger::open(const RunContext& run, const State& hparams) {
  if (!detail::LogFolder::is_writing(run)) return false;
  if (!sender_) sender_ = std::make_shared<detail::mlflow::Sender>(options_, description_, hparams, outbox_);
  return true;
}

void MlflowLogger::send(const RunContext& run, const State& hparams, const Metrics& metrics, std::int64_t step) {
  // The resumed fit will close this epoch, and MLflow could not take back the means of its first part.
  if (run.epoch_cut_short() && run.stop_reason() == StopReason::signal) return;
  if (open(run, hparams)) sender_->add(metrics, step);
}

void MlflowLogger::end(const RunContext& run, const State& hparams, const std::filesystem::path& best) {
  // A fit that is resumed at its very end trains no more, but may still owe values and its status.
  if (description_.is_fit && description_.is_resumed && !has_failed_) open(run, hparams);
  const auto sender = std::exchange(sender_, nullptr);
  if (!sender) return;
  const char* status = run.stop_reason() == StopReason::signal ? "KILLED" : "FINISHED";
  if (has_failed_ || run.stop_reason() == StopReason::non_finite) status = "FAILED";
  const bool uploads = options_.log_best_checkpoint && run.entry_point() == Stage::fit && !best.empty();
  sender->finish({status, uploads ? absolute(best) : "", detail::mlflow::milliseconds_now()}, options_.finish_timeout);
  latest_id_ = sender->run_id();
}

}  // namespace fulmen
