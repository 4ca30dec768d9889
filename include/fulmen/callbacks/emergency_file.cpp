#include <system_error>
#include <utility>

#include <fulmen/callbacks/emergency_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/checkpoint/write_on_all_ranks.hpp>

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
  folders_.enter(*run, run.ranks(), path_->shown());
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
