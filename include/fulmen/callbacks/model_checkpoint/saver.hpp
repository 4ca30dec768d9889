#pragma once

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>

#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/io/checkpoint_job.hpp>
#include <fulmen/io/set_aside.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/io/staging.hpp>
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

  /// Call it after an update, when the optimizers have their state. It acts once, and not for a GPU, which would have
  /// to be asked for its step counts.
  void reserve_memory(auto& run) {
    using Bound = std::remove_reference_t<decltype(run.accelerator())>;
    if (!run.device().is_cpu()) return;
    if (std::exchange(has_memory_, true) || !(run.is_global_zero() || Bound::capabilities.shards_state)) return;
    std::vector<at::Tensor> weights =
        run.is_global_zero() ? distinct(run.module().parameters()) : std::vector<at::Tensor>{};
    std::erase_if(weights,
                  [&](const at::Tensor& each) { return !each.requires_grad() && !run.options().save_frozen_weights; });
    State::List all{State(weights)};
    run.optimizers().for_each(
        [&](const auto& optimizer, std::int64_t) { all.push_back(optim::state_dict(optimizer)); });
    staging_.reserve(all);
  }

  void start(auto& run, CheckpointFolder& folder, Save save, bool in_background) {
    auto unless_started = c10::make_scope_exit([&] { end(folder); });
    pending_ = std::make_shared<Pending>(std::move(save));
    State checkpoint = run.collect_checkpoint();
    CheckpointJob::Paths paths = prepare(folder, checkpoint, in_background, run.is_global_zero());
    pending_->job.emplace(run.accelerator(), std::move(paths), std::move(checkpoint), in_background, steps(folder));
    unless_started.release();
    if (!in_background) advance(run, folder, /*waits=*/true);
  }

  /// All ranks call it. If the save has ended, it throws what that has thrown.
  void advance(auto& run, CheckpointFolder& folder, bool waits) {
    if (!pending_) return;
    auto unless_running = c10::make_scope_exit([&] { end(folder); });
    if (!pending_->job->advance(run.accelerator(), waits)) return unless_running.release();
    if (run.world_size() > 1) pending_->is_written = run.accelerator().broadcast(pending_->is_written);
    report(pending_->spoiled);
  }

  /// For the end of a run, when the other ranks may have gone.
  FULMEN_DETAIL_PREBUILT void abandon(CheckpointFolder& folder) {
    const auto afterwards = c10::make_scope_exit([&] {
      end(folder);
      staging_ = {};
    });
    if (pending_) pending_->job->abandon();
  }

 private:
  struct Pending {
    explicit Pending(Save given) : save{std::move(given)} {}
    Save save;
    Spoilage spoiled;
    bool is_written = false;
    std::optional<CheckpointJob> job;
  };

  FULMEN_DETAIL_PREBUILT CheckpointJob::Paths prepare(const CheckpointFolder& folder, State& checkpoint,
                                                      bool in_background, bool writes_whole) {
    const std::vector<FileSignature>& files = pending_->save.files;
    checkpoint["written_by"] = files.front().state();
    if (files.size() > 1) checkpoint["written_by"]["twin"] = files.back().state();
    if (!writes_whole)
      checkpoint = checkpoint.contains(own_shard_key) ? State{{own_shard_key, checkpoint.at(own_shard_key)}} : State{};
    has_memory_ = true;
    if (in_background) checkpoint = staging_.copy(checkpoint);
    CheckpointJob::Paths paths;
    for (const FileSignature& file : files) paths.push_back(folder.path.shown() / file.name);
    return paths;
  }

  FULMEN_DETAIL_PREBUILT CheckpointJob::Steps steps(CheckpointFolder& folder) const {
    Pending& pending = *pending_;
    return {.before =
                [&pending](const State& checkpoint, CheckpointJob::Paths& paths) {
                  const auto& [weight, buffer] = pending.spoiled = spoilage_of(checkpoint);
                  if (weight) paths.clear();
                  for (const auto& path : paths) {
                    if (buffer && has_sound_buffer(path, *buffer)) set_aside(path, path);
                  }
                },
            .after =
                [&pending, &folder] {
                  pending.is_written = true;
                  folder.discard(pending.save.loser, pending.spoiled.buffer);
                },
            .sweeps = !is_tidy_};
  }

  FULMEN_DETAIL_PREBUILT void report(const Spoilage& spoiled) {
    if (spoiled.weight && !std::exchange(has_refused_, true)) {
      warn(
          fmt::format("[ModelCheckpoint] saves nothing while the weight '{}' is not finite, so the earlier files stay.",
                      *spoiled.weight));
    }
    if (spoiled.buffer && !std::exchange(has_spared_, true)) {
      warn(fmt::format(
          "[ModelCheckpoint] the buffer '{}' is not finite, so the files from before that stay beside the new ones.",
          *spoiled.buffer));
    }
  }

  FULMEN_DETAIL_PREBUILT void end(CheckpointFolder& folder) {
    if (!pending_) return;
    pending_->job.reset();
    const Save& save = pending_->save;
    if (!pending_->is_written && save.ranked) folder.ranking.take_back(*save.ranked, save.loser);
    folder.release_names();
    is_tidy_ = pending_->is_written;
    pending_.reset();
  }

  Staging staging_;
  bool has_memory_ = false;
  bool has_refused_ = false;
  bool has_spared_ = false;
  bool is_tidy_ = false;              // going through the folder at each save would take quadratic time
  std::shared_ptr<Pending> pending_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
