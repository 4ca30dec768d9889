#pragma once

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/signal_watch.hpp>
#include <fulmen/callbacks/model_checkpoint/set_aside.hpp>
#include <fulmen/io/checkpoint_file.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [checkpoint-on-signal-options]
/// What `CheckpointOnSignal` listens for, and where it saves.
struct CheckpointOnSignalOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path = "checkpoints/interrupted.ckpt";  ///< Another run's file there is set aside.
  std::vector<int> signals{SIGINT, SIGTERM};                    ///< Slurm users may want `SIGUSR1`.
};
// [/checkpoint-on-signal-options]

/// On a signal, lets the present batch or validation finish, saves, and ends the fit with `StopReason::signal`. A
/// signal to any one rank stops all. Its handlers are installed only during a fit.
class CheckpointOnSignal {
 public:
  static constexpr CallbackOrder order =
      CallbackOrder::checkpoint;  ///< It saves once everyone else has had their turn.

  CheckpointOnSignal() = default;
  explicit CheckpointOnSignal(CheckpointOnSignalOptions options) : options_{std::move(options)} {
    if (options_.signals.empty())
      detail::misconfigured("[CheckpointOnSignal] signals is empty. Name one: {{SIGTERM}}.");
    for (const int signal : options_.signals) {
      if (detail::SignalWatch::can_watch(signal)) continue;
      detail::misconfigured("[CheckpointOnSignal] signals must be ones that can be caught, such as SIGTERM, got {}.",
                            signal);
    }
  }

  /// The signal that this process got during the last fit, even if it came too late to stop anything.
  [[nodiscard]] std::optional<int> received() const { return received_; }

  /// Fixes the path, and sees whether the run resumes from it.
  void setup(const RunContext& run) {
    path_ = detail::FixedPath{options_.path};
    const auto& from = run.run_options().ckpt_path;
    resumes_from_path_ = from && detail::FixedPath{*from}.full() == path_.full();
  }

  /// Installs the handlers. A path that cannot be written is an error now, and not when time is short.
  void on_fit_start(const RunContext& run) {
    received_.reset();
    first_step_ = run.global_step();
    if (path_.full().empty()) setup(run);
    if (saves(run) && run.is_global_zero()) detail::require_writable(path_.shown());
    for (const int signal : options_.signals) watches_.push_back(std::make_shared<detail::SignalWatch>(signal));
  }
  /// Looks for a signal.
  void on_train_start(RunContext& run) { poll(run); }
  /// Likewise.
  void on_train_batch_end(RunContext& run) { poll(run); }
  /// Likewise.
  void on_validation_end(RunContext& run) { poll(run); }
  /// Likewise.
  void on_train_epoch_end(RunContext& run) { poll(run); }
  /// Saves, if any rank got a signal.
  void on_train_end(auto& run) const {
    if (!saves(run) || !run.agreed_stop_requests().contains(StopReason::signal)) return;
    State checkpoint = run.collect_checkpoint();
    checkpoint["written_by"] = State{{"beside", saver_ids(checkpoint)}, {"step", run.global_step()}};
    if (run.is_global_zero() && !may_replace(checkpoint) && !detail::spoiled_weight(checkpoint))
      detail::set_aside("CheckpointOnSignal", path_);
    run.write_checkpoint(path_.shown(), checkpoint);
  }
  /// Puts the earlier handlers back.
  void teardown(RunContext& run) {
    poll(run);
    watches_.clear();
  }

 private:
  static bool saves(const RunContext& run) { return run.options().fast_dev_run == 0; }

  /// A run that resumes from a file of its `ModelCheckpoint` is known by that one's id.
  static std::vector<std::string> saver_ids(const State& checkpoint) {
    std::vector<std::string> ids;
    for (const auto& [key, state] : checkpoint.at("callbacks").dict()) {
      if (key.starts_with("ModelCheckpoint(")) ids.push_back(state.at("id").as<std::string>());
    }
    return ids;
  }

  /// Whether the file in the way holds this run, as it was no later than where it was resumed.
  [[nodiscard]] bool may_replace(const State& checkpoint) const {
    if (resumes_from_path_) return true;
    const State author = detail::author_of(path_.full());
    const auto ids = detail::saved_or<std::vector<std::string>>(author, "beside", {});
    return !ids.empty() && ids == saver_ids(checkpoint) && author.at("step").as<std::int64_t>() <= first_step_;
  }

  void poll(RunContext& run) {
    for (const auto& watch : watches_) {
      if (!watch->arrived()) continue;
      received_ = watch->signal();
      run.request_stop(StopReason::signal);
    }
  }

  CheckpointOnSignalOptions options_;
  detail::FixedPath path_;
  std::int64_t first_step_ = 0;
  bool resumes_from_path_ = false;
  std::vector<std::shared_ptr<detail::SignalWatch>> watches_;  // shared, so that a trainer can be copied
  std::optional<int> received_;
};

}  // namespace fulmen
