#include <system_error>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/emergency_checkpoints.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>

namespace fulmen::detail {

EmergencyFile::EmergencyFile(std::string_view owner, std::string_view name, std::filesystem::path given)
    : owner_{owner}, name_{name}, given_{std::move(given)} {}

void EmergencyFile::set_up(const RunContext& run) {
  *this = {owner_, name_, given_};
  if (const auto& from = run.run_options().ckpt_path) origin_ = FixedPath{*from};
  if (given_.empty()) return;
  path_ = FixedPath{given_};
  RunFolders::declare(run, FixedPath{given_.parent_path()}.full(), RunFolders::Use::emergency);
}

void EmergencyFile::begin(const SavingRun& run) {
  if (!path_) path_ = FixedPath{given_.empty() ? RunFolders::main(*run) / name_ : given_};
  folders_.enter(run, path_->shown());
  newest_own_step_ = run->global_step();
}

void EmergencyFile::save(const SavingRun& run) {
  const State checkpoint = run.collect_checkpoint();
  if (run->is_global_zero()) make_way(*run, checkpoint);
  write_on_all_ranks(run.ranks(), path_->shown(), checkpoint);
  newest_own_step_ = run->global_step();
}

void EmergencyFile::end() {
  folders_.leave();
  path_.reset();
}

void EmergencyFile::make_way(const RunContext& run, const State& checkpoint) const {
  if (std::error_code unknown; !is_regular_file(path_->full(), unknown) || spoilage_of(checkpoint).weight) return;
  if (const auto file = CheckpointLabel::try_read(path_->full())) {
    const bool is_origin =
        origin_ && origin_->full() == path_->full() && file->version > 0 && !RunFolders::is_branch(run);
    if (is_origin || (file->run.name == run.id() && file->step <= newest_own_step_)) return;
  }
  warn(fmt::format("[{}] the file in its way is not of this run, and is now {}.", owner_,
                   set_aside(path_->full(), path_->shown()).string()));
}

}  // namespace fulmen::detail

namespace fulmen {

CheckpointOnSignal::CheckpointOnSignal(CheckpointOnSignalOptions options) : options_{std::move(options)} {
  if (options_.signals.empty()) detail::misconfigured("[CheckpointOnSignal] signals is empty. Name one: {{SIGTERM}}.");
  for (const int signal : options_.signals) {
    if (detail::SignalWatch::can_watch(signal)) continue;
    detail::misconfigured("[CheckpointOnSignal] signals must be ones that can be caught, such as SIGTERM, got {}.",
                          signal);
  }
}

void CheckpointOnSignal::teardown(RunContext& run) {
  poll(run);
  watches_.clear();
  file_.end();
}

void CheckpointOnSignal::poll(RunContext& run) {
  for (const auto& watch : watches_) {
    if (!watch->arrived()) continue;
    received_ = watch->signal();
    run.request_stop(StopReason::signal);
  }
}

void CheckpointOnException::setup(const RunContext& run) {
  if (run.entry_point() == Stage::fit && run.world_size() > 1) {
    detail::misconfigured(
        "[CheckpointOnException] cannot save once one of several ranks has failed. Use a "
        "ModelCheckpoint with train_time_interval.");
  }
  file_.set_up(run);
  is_training_ = false;
}

}  // namespace fulmen
