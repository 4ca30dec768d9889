#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include <fulmen/base/count.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/named.hpp>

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

void validate(const ModelCheckpointOptions& options);

}  // namespace detail
}  // namespace fulmen
