#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/callbacks/run_folders.hpp>
#include <fulmen/callbacks/saving_run.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// The one file that a saver writes when a run is cut off.
class EmergencyFile {
 public:
  /// Without a `given` path, the file has that `name` in the run's folder.
  EmergencyFile(std::string_view owner, std::string_view name, std::filesystem::path given);

  void set_up(const RunContext& run);

  /// A path that cannot be written is an error now, and not when time is short.
  void begin(const SavingRun& run);

  void save(const SavingRun& run);

  void end();

 private:
  /// The file in the way is kept, unless it holds an earlier moment of this very run.
  void make_way(const RunContext& run, const State& checkpoint) const;

  std::string_view owner_;
  std::string_view name_;
  std::filesystem::path given_;
  std::optional<FixedPath> path_;
  std::optional<FixedPath> origin_;
  std::int64_t newest_own_step_ = 0;
  RunFolders folders_;
};

}  // namespace fulmen::detail
