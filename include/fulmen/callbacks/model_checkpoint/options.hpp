#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/callbacks/model_checkpoint/file_name.hpp>

namespace fulmen {

// [model-checkpoint-options]
/// When `ModelCheckpoint` saves, and what it keeps. Set at most one of the three intervals.
struct ModelCheckpointOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool auto_insert_metric_name = true;            ///< Whether `{epoch}` gives `epoch=3`, or `3`.
  std::filesystem::path dirpath = "checkpoints";  ///< The folder, created if absent.
  std::optional<Count> every_n_epochs{};          ///< Saves in every n-th epoch.
  std::optional<Count> every_n_train_steps{};     ///< Saves after every n-th update.
  std::string filename = "{epoch}-{step}";        ///< Fields are these two and any metric: `{val_loss:.2f}`.
  bool in_background = false;         ///< Training waits only for a copy in memory, which the run then keeps.
  std::optional<Mode> mode{};         ///< Which way the monitor is better. By default the metric tells.
  std::string monitor{};              ///< The metric that ranks files. Without one, newer is better.
  bool restore_best_weights = false;  ///< The model has those of the best file when the fit ends.
  bool save_last = false;             ///< Also writes `last.ckpt`, at each interval and at the end.
  Count save_top_k = 1;               ///< The files to keep: 0 for none, -1 for all.
  std::optional<std::chrono::duration<double>> train_time_interval{};  ///< Saves after this much time.
};
// [/model-checkpoint-options]

namespace detail {

FULMEN_DETAIL_PREBUILT void validate(const ModelCheckpointOptions& options) {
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

}  // namespace detail
}  // namespace fulmen
