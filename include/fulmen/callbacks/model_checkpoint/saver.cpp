#include <c10/util/ScopeExit.h>

#include <fulmen/callbacks/model_checkpoint/saver.hpp>
#include <fulmen/checkpoint/checkpoint_job.hpp>
#include <fulmen/checkpoint/set_aside.hpp>

namespace fulmen::detail {

struct Saver::Pending {
  explicit Pending(Save given) : save{std::move(given)} {}
  Save save;
  Spoilage spoiled;
  bool is_written = false;
  std::optional<CheckpointJob> job;

  CheckpointJob::Steps steps(CheckpointFolder& folder, bool sweeps) {
    return {.before =
                [this](const State& checkpoint, CheckpointJob::Paths& paths) {
                  const auto& [weight, buffer] = spoiled = spoilage_of(checkpoint);
                  if (weight) paths.clear();
                  for (const auto& path : paths) {
                    if (buffer && has_sound_buffer(path, *buffer)) set_aside(path, path);
                  }
                },
            .after =
                [this, &folder] {
                  is_written = true;
                  folder.discard(save.loser, spoiled.buffer);
                },
            .sweeps = sweeps};
  }
};

void Saver::start(const SavingRun& run, CheckpointFolder& folder, Save save, bool in_background) {
  auto unless_started = c10::make_scope_exit([&] { end(folder); });
  pending_ = std::make_shared<Pending>(std::move(save));
  State checkpoint = run.collect_checkpoint();
  CheckpointJob::Paths paths = prepare(folder, checkpoint, in_background, run->is_global_zero());
  pending_->job.emplace(run.ranks(), std::move(paths), std::move(checkpoint), in_background,
                        pending_->steps(folder, /*sweeps=*/!is_tidy_));
  unless_started.release();
  if (!in_background) advance(run, folder, /*waits=*/true);
}

void Saver::advance(const SavingRun& run, CheckpointFolder& folder, bool waits) {
  if (!pending_) return;
  auto unless_running = c10::make_scope_exit([&] { end(folder); });
  if (!pending_->job->advance(run.ranks(), waits)) {
    unless_running.release();
    return;
  }
  if (run->world_size() > 1) pending_->is_written = run.ranks().broadcast(pending_->is_written).as<bool>();
  report(pending_->spoiled);
}

void Saver::abandon(CheckpointFolder& folder) {
  const auto afterwards = c10::make_scope_exit([&] {
    end(folder);
    staging_ = {};
  });
  if (pending_) pending_->job->abandon();
}

void Saver::reserve_for(const RunContext& run, const torch::nn::Module& module, State::List states) {
  std::vector<at::Tensor> weights = run.is_global_zero() ? distinct(module.parameters()) : std::vector<at::Tensor>{};
  std::erase_if(weights,
                [&](const at::Tensor& each) { return !each.requires_grad() && !run.options().save_frozen_weights; });
  states.insert(states.begin(), State(weights));
  staging_.reserve(states);
}

std::vector<std::filesystem::path> Saver::prepare(const CheckpointFolder& folder, State& checkpoint, bool in_background,
                                                  bool writes_whole) {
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

void Saver::report(const Spoilage& spoiled) {
  if (spoiled.weight && !std::exchange(has_refused_, true)) {
    warn(fmt::format("[ModelCheckpoint] saves nothing while the weight '{}' is not finite, so the earlier files stay.",
                     *spoiled.weight));
  }
  if (spoiled.buffer && !std::exchange(has_spared_, true)) {
    warn(fmt::format(
        "[ModelCheckpoint] the buffer '{}' is not finite, so the files from before that stay beside the new ones.",
        *spoiled.buffer));
  }
}

void Saver::end(CheckpointFolder& folder) {
  if (!pending_) return;
  pending_->job.reset();
  const Save& save = pending_->save;
  if (!pending_->is_written && save.ranked) folder.ranking.take_back(*save.ranked, save.loser);
  folder.release_names();
  is_tidy_ = pending_->is_written;
  pending_.reset();
}

}  // namespace fulmen::detail
