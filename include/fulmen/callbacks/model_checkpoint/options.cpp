#include <fulmen/base/checks.hpp>
#include <fulmen/callbacks/model_checkpoint/file_name.hpp>
#include <fulmen/callbacks/model_checkpoint/options.hpp>

namespace fulmen::detail {

void validate(const ModelCheckpointOptions& options) {
  const OptionChecks check{"ModelCheckpoint"};
  check.at_least("every_n_epochs", options.every_n_epochs, 1);
  check.at_least("every_n_train_steps", options.every_n_train_steps, 1);
  check.at_least("save_top_k", options.save_top_k, -1);
  const auto& time = options.train_time_interval;
  if (time && !(time->count() > 0)) {
    misconfigured("[ModelCheckpoint] train_time_interval must be positive, got {} s.", time->count());
  }
  if (options.every_n_epochs.has_value() + options.every_n_train_steps.has_value() + time.has_value() > 1) {
    misconfigured(
        "[ModelCheckpoint] every_n_epochs, every_n_train_steps and train_time_interval exclude each other. "
        "Add a second ModelCheckpoint.");
  }
  if (options.save_top_k > 1 && options.monitor.empty()) {
    misconfigured(
        "[ModelCheckpoint] save_top_k = {} needs a monitor. Name a logged metric, or \"step\" to keep the newest.",
        options.save_top_k);
  }
  if (options.restore_best_weights && (options.monitor.empty() || options.save_top_k == 0)) {
    misconfigured("[ModelCheckpoint] restore_best_weights needs a best file. Set a monitor, and save_top_k above 0.");
  }
  if (options.dirpath.empty()) misconfigured("[ModelCheckpoint] dirpath is empty. Name a folder, \".\" for this one.");
  format_file_name(options.filename, {}, options.auto_insert_metric_name);
}

}  // namespace fulmen::detail
