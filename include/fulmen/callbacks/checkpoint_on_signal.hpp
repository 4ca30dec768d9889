#pragma once

#include <csignal>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <fulmen/base/os/signal_watch.hpp>
#include <fulmen/callbacks/emergency_file.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [checkpoint-on-signal-options]
/// What `CheckpointOnSignal` listens for, and where it saves.
struct CheckpointOnSignalOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path{};               ///< By default `interrupted.ckpt` in the run's checkpoint folder.
  std::vector<int> signals{SIGINT, SIGTERM};  ///< Slurm users may want `SIGUSR1`.
};
// [/checkpoint-on-signal-options]

/// On a signal, lets the present batch or validation finish, saves, and ends the fit with `StopReason::signal`. A
/// signal to any one rank stops all. Its handlers are installed only during a fit.
class CheckpointOnSignal {
 public:
  static constexpr CallbackOrder order =
      CallbackOrder::checkpoint;  ///< It saves once everyone else has had their turn.

  CheckpointOnSignal() = default;
  explicit CheckpointOnSignal(CheckpointOnSignalOptions options);

  /// The signal that this process got during the last fit, even if it came too late to stop anything.
  [[nodiscard]] std::optional<int> received() const { return received_; }

  /// Fixes the path.
  void setup(const RunContext& run) { file_.set_up(run); }

  /// Installs the handlers. A path that cannot be written is an error now, and not when time is short.
  void on_fit_start(auto& run) {
    received_.reset();
    if (saves(run)) file_.begin(detail::SavingRun::of(run));

    for (const int signal : options_.signals) watches_.push_back(std::make_shared<detail::SignalWatch>(signal));
  }
  /// Looks for a signal.
  void on_train_start(RunContext& run);
  /// Likewise.
  void on_train_batch_end(RunContext& run);
  /// Likewise.
  void on_validation_end(RunContext& run);
  /// Likewise.
  void on_train_epoch_end(RunContext& run);
  /// Saves, if any rank got a signal.
  void on_train_end(auto& run) {
    if (saves(run) && run.agreed_stop_requests().contains(StopReason::signal)) file_.save(detail::SavingRun::of(run));
  }

  /// Puts the earlier handlers back.
  void teardown(RunContext& run);

 private:
  static bool saves(const RunContext& run) { return run.options().fast_dev_run == 0; }

  void poll(RunContext& run);

  CheckpointOnSignalOptions options_;
  detail::EmergencyFile file_{"CheckpointOnSignal", "interrupted.ckpt", options_.path};
  std::vector<std::shared_ptr<detail::SignalWatch>> watches_;  // shared, so that a trainer can be copied
  std::optional<int> received_;
};

}  // namespace fulmen
