#pragma once

#include <filesystem>
#include <utility>

#include <fulmen/callbacks/emergency_file.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

/// Where `CheckpointOnException` saves.
struct CheckpointOnExceptionOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::filesystem::path path{};  ///< By default `exception.ckpt` in the run's checkpoint folder.
};

/// Saves when an exception ends training. The file holds the run as it was before the batch that failed. It is for one
/// process, since ranks cannot save together once one has failed.
class CheckpointOnException {
 public:
  static constexpr CallbackOrder order =
      CallbackOrder::checkpoint;  ///< It saves once everyone else has had their turn.

  CheckpointOnException() = default;
  explicit CheckpointOnException(CheckpointOnExceptionOptions options) : options_{std::move(options)} {}

  /// Fixes the path.
  void setup(const RunContext& run);

  /// A path that cannot be written is an error now.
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
