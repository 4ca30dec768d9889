#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/callbacks/saving.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/checkpoint/staging.hpp>
#include <fulmen/optim/access.hpp>

namespace fulmen::detail {

/// Makes a `ModelCheckpoint`'s saves, one at a time. A save that fails or is refused leaves the ranking as it was.
/// Until it has ended, it alone may change the folder.
class Saver {
 public:
  /// What is to be written. The folder's ranking has the `ranked` file already, in place of the `loser`.
  struct Save {
    std::vector<FileSignature> files;
    std::optional<std::string> ranked;
    std::optional<Ranking::Entry> loser;
  };

  /// Whether it has met a weight that is not finite, after which earlier files are worth more.
  [[nodiscard]] bool has_met_spoilage() const { return has_refused_ || has_spared_; }

  /// Reserves the memory for a background save's copy. Call it after an update, when the optimizers have their state.
  /// It acts once, and not for a GPU, which would have to be asked for its step counts.
  void reserve_memory(auto& run) {
    using Bound = std::remove_reference_t<decltype(run.accelerator())>;
    if (!run.device().is_cpu()) return;
    if (std::exchange(has_memory_, true) || !(run.is_global_zero() || Bound::capabilities.shards_state)) return;
    State::List states;
    run.optimizers().for_each(
        [&](const auto& optimizer, std::int64_t) { states.push_back(optim::state_dict(optimizer)); });
    reserve_for(run, run.module(), std::move(states));
  }

  void start(const SavingRun& run, CheckpointFolder& folder, Save save, bool in_background);

  /// Moves a pending save on, and rethrows its failure once it has ended. All ranks call it.
  void advance(const SavingRun& run, CheckpointFolder& folder, bool waits);

  /// For the end of a run, when the other ranks may have gone.
  void abandon(CheckpointFolder& folder);

 private:
  struct Pending;

  void reserve_for(const RunContext& run, const torch::nn::Module& module, State::List states);

  std::vector<std::filesystem::path> prepare(const CheckpointFolder& folder, State& checkpoint, bool in_background,
                                             bool writes_whole);

  void report(const Spoilage& spoiled);

  void end(CheckpointFolder& folder);

  Staging staging_;
  bool has_memory_ = false;
  bool has_refused_ = false;
  bool has_spared_ = false;
  bool is_tidy_ = false;              // going through the folder at each save would take quadratic time
  std::shared_ptr<Pending> pending_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
