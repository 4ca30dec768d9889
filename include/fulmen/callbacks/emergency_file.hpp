#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/callbacks/run_folders.hpp>
#include <fulmen/io/latest_checkpoint.hpp>
#include <fulmen/io/set_aside.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// The one file that a saver writes when a run is cut off.
class EmergencyFile {
 public:
  /// Without a `given` path, the file has that `name` in the run's folder.
  EmergencyFile(std::string_view owner, std::string_view name, std::filesystem::path given)
      : owner_{owner}, name_{name}, given_{std::move(given)} {}

  void set_up(const RunContext& run) {
    *this = {owner_, name_, given_};
    if (const auto& from = run.run_options().ckpt_path) origin_ = FixedPath{*from};
    if (given_.empty()) return;
    path_ = FixedPath{given_};
    RunFolders::declare(run, FixedPath{given_.parent_path()}.full(), RunFolders::Use::emergency);
  }

  /// A path that cannot be written is an error now, and not when time is short.
  void begin(auto& run) {
    if (!path_) path_ = FixedPath{given_.empty() ? RunFolders::main(run) / name_ : given_};
    folders_.enter(run, path_->shown());
    newest_own_step_ = run.global_step();
  }

  void save(auto& run) {
    const State checkpoint = run.collect_checkpoint();
    if (run.is_global_zero()) make_way(run, checkpoint);
    run.write_checkpoint(path_->shown(), checkpoint);
    newest_own_step_ = run.global_step();
  }

  void end() {
    folders_.leave();
    path_.reset();
  }

 private:
  /// The file in the way is kept, unless it holds an earlier moment of this very run.
  FULMEN_DETAIL_PREBUILT void make_way(const RunContext& run, const State& checkpoint) const {
    if (std::error_code unknown; !is_regular_file(path_->full(), unknown) || spoilage_of(checkpoint).weight) return;
    if (const auto file = CheckpointLabel::try_read(path_->full())) {
      const bool is_origin =
          origin_ && origin_->full() == path_->full() && file->version > 0 && !RunFolders::is_branch(run);
      if (is_origin || (file->run.name == run.id() && file->step <= newest_own_step_)) return;
    }
    warn(fmt::format("[{}] the file in its way is not of this run, and is now {}.", owner_,
                     set_aside(path_->full(), path_->shown()).string()));
  }

  std::string_view owner_;
  std::string_view name_;
  std::filesystem::path given_;
  std::optional<FixedPath> path_;
  std::optional<FixedPath> origin_;
  std::int64_t newest_own_step_ = 0;
  RunFolders folders_;
};

}  // namespace fulmen::detail
