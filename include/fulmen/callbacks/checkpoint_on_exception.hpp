#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/callbacks/model_checkpoint/set_aside.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

/// Where `CheckpointOnException` saves.
struct CheckpointOnExceptionOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path = "checkpoints/exception.ckpt";  ///< Another run's file there is set aside.
};

/// Saves when an exception ends training. A run that resumes from the file does the batch that failed again. It is for
/// one process, since ranks cannot save together once one has failed.
class CheckpointOnException {
 public:
  static constexpr CallbackOrder order =
      CallbackOrder::checkpoint;  ///< It saves once everyone else has had their turn.

  CheckpointOnException() = default;
  explicit CheckpointOnException(CheckpointOnExceptionOptions options) : options_{std::move(options)} {}

  /// Fixes the path, and sees whether the run resumes from it.
  void setup(const RunContext& run) {
    if (run.entry_point() == Stage::fit && run.world_size() > 1) {
      detail::misconfigured(
          "[CheckpointOnException] cannot save once one of several ranks has failed. Use a "
          "ModelCheckpoint with train_time_interval.");
    }
    path_ = detail::FixedPath{options_.path};
    const auto& from = run.run_options().ckpt_path;
    owns_file_ = from && detail::FixedPath{*from}.full() == path_.full();
    is_training_ = false;
    batch_ = -1;
  }

  /// A path that cannot be written is an error now.
  void on_train_start(const RunContext& run) {
    if (run.options().fast_dev_run > 0) return;
    detail::require_writable(path_.shown());
    is_training_ = true;
  }

  /// Notes that a batch is under way.
  void on_train_batch_start(const RunContext& run) { batch_ = run.total_batches(); }

  /// Saves, if training has begun.
  void on_exception(auto& run) {
    if (!is_training_) return;
    const State checkpoint = run.collect_checkpoint();
    if (!detail::spoiled_weight(checkpoint) && !std::exchange(owns_file_, true))
      detail::set_aside("CheckpointOnException", path_);
    run.write_checkpoint(path_.shown(), checkpoint);
    if (batch_ != run.total_batches()) return;
    warn(
        fmt::format("[CheckpointOnException] {} has what the failed batch did to buffers, random numbers and "
                    "accumulated gradients, so a resume from it may not be exact.",
                    path_.shown().string()));
  }

 private:
  CheckpointOnExceptionOptions options_;
  detail::FixedPath path_;
  std::int64_t batch_ = -1;
  bool owns_file_ = false;
  bool is_training_ = false;
};

}  // namespace fulmen
