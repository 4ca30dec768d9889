#pragma once

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/signal_watch.hpp>
#include <fulmen/callbacks/saving.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// The one file that a saver writes when a run is cut off.
class EmergencyFile {
 public:
  /// Without a `given` path, the file has that `name` in the run's folder.
  EmergencyFile(std::string_view owner, std::string_view name, std::filesystem::path given);

  void set_up(const RunContext& run);

  /// A path that cannot be written is an error now, and not when time is short.
  void begin(const SavingRun& run);

  void save(const SavingRun& run);

  void end();

 private:
  /// The file in the way is kept, unless it holds an earlier moment of this very run.
  void make_way(const RunContext& run, const State& checkpoint) const;

  std::string_view owner_;
  std::string_view name_;
  std::filesystem::path given_;
  std::optional<FixedPath> path_;
  std::optional<FixedPath> origin_;
  std::int64_t newest_own_step_ = 0;
  RunFolders folders_;
};

}  // namespace fulmen::detail

namespace fulmen {

// [checkpoint-on-signal-options]
/// What `CheckpointOnSignal` listens for, and where it saves.
struct CheckpointOnSignalOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path{};               ///< By default `interrupted.ckpt` in the run's checkpoint folder.
  std::vector<int> signals{SIGINT, SIGTERM};  ///< Slurm users may want `SIGUSR1`.
};
// [/checkpoint-on-signal-options]

/// Saves and ends the fit when a signal arrives. The present batch or validation finishes first, and the fit ends with
/// `StopReason::signal`. A signal to any one rank stops all. Its handlers are installed only during a fit.
class CheckpointOnSignal {
 public:
  static constexpr CallbackOrder order = CallbackOrder::checkpoint;  ///< It saves after all other callbacks.

  CheckpointOnSignal() = default;
  explicit CheckpointOnSignal(CheckpointOnSignalOptions options);

  /// The signal that this process got during the last fit. It may have come too late to stop anything.
  [[nodiscard]] std::optional<int> received() const { return received_; }

  void setup(const RunContext& run) { file_.set_up(run); }

  /// Installs the handlers.
  void on_fit_start(auto& run) {
    received_.reset();
    if (saves(run)) file_.begin(detail::SavingRun::of(run));
    for (const int signal : options_.signals) watches_.push_back(std::make_shared<detail::SignalWatch>(signal));
  }
  void on_train_start(RunContext& run) { poll(run); }
  void on_train_batch_end(RunContext& run) { poll(run); }
  void on_validation_end(RunContext& run) { poll(run); }
  void on_train_epoch_end(RunContext& run) { poll(run); }
  /// Saves, if any rank got a signal.
  void on_train_end(auto& run) {
    if (saves(run) && run.agreed_stop_requests().contains(StopReason::signal)) file_.save(detail::SavingRun::of(run));
  }

  /// Puts the earlier handlers back.
  void teardown(RunContext& run);

 private:
  static bool saves(const RunContext& run) { return run.options().fast_dev_run == 0; }

  /// Requests a stop if a signal has arrived.
  void poll(RunContext& run);

  CheckpointOnSignalOptions options_;
  detail::EmergencyFile file_{"CheckpointOnSignal", "interrupted.ckpt", options_.path};
  std::vector<std::shared_ptr<detail::SignalWatch>> watches_;  // shared, so that a trainer can be copied
  std::optional<int> received_;
};

/// Where `CheckpointOnException` saves.
struct CheckpointOnExceptionOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path{};  ///< By default `exception.ckpt` in the run's checkpoint folder.
};

/// Saves when an exception ends training. The file holds the run as it was before the batch that failed. It is for one
/// process, since ranks cannot save together once one has failed.
class CheckpointOnException {
 public:
  static constexpr CallbackOrder order = CallbackOrder::checkpoint;  ///< It saves after all other callbacks.

  CheckpointOnException() = default;
  explicit CheckpointOnException(CheckpointOnExceptionOptions options) : options_{std::move(options)} {}

  void setup(const RunContext& run);

  void on_train_start(auto& run) {
    if (run.options().fast_dev_run > 0) return;
    file_.begin(detail::SavingRun::of(run));
    is_training_ = true;
  }

  /// Saves, if training has begun.
  void on_exception(auto& run) {
    if (is_training_) file_.save(detail::SavingRun::of(run));
  }

  /// From here on, a resumed run may take the folder over.
  void teardown() { file_.end(); }

 private:
  CheckpointOnExceptionOptions options_;
  detail::EmergencyFile file_{"CheckpointOnException", "exception.ckpt", options_.path};
  bool is_training_ = false;
};

}  // namespace fulmen
