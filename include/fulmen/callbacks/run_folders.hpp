#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// What the savers of a run agree on: where they save, and whether the files there are its own.
class RunFolders {
 public:
  /// How good a folder is for the savers that were given none.
  enum class Use : std::uint8_t { emergency, best_files, restarts };

  /// Call it in `setup`.
  static void declare(const RunContext& run, const std::filesystem::path& folder, Use use);

  /// Tells of a `ModelCheckpoint` that the checkpoint knows.
  static void declare_saver(const RunContext& run, const std::string& id) { run.shared<Agreement>().savers.insert(id); }

  /// Where a restart is most likely to look.
  static std::filesystem::path main(const RunContext& run);

  /// Whether the run has resumed from one that is still going, or that got further. Rank 0 knows it after `enter`.
  static bool is_branch(const RunContext& run) { return run.shared<Agreement>().is_branch.value_or(false); }

  /// All ranks call it before the first step. It throws unless `file` can be written, and read by all of them.
  void enter(RunContext& run, const Ranks& ranks, const std::filesystem::path& file);

  /// From here on, a resumed run may take the files over.
  void leave() { claims_.clear(); }

 private:
  struct FolderUse {
    std::filesystem::path folder;
    Use use;
  };

  struct Agreement {
    std::vector<FolderUse> uses;
    std::set<std::string> savers;
    std::optional<bool> is_branch;
  };

  struct File;

  static void require_seen_by_all(const std::filesystem::path& file, const State::List& sees);

  /// Marks the folders as this run's while it lives. False if another process has the same run there.
  bool claim(const RunContext& run, const std::vector<std::filesystem::path>& folders);

  void settle(RunContext& run);

  /// A restart from the newest file of its kind carries the run on, though savers of other kinds may have later files.
  static bool got_further(const RunContext& run, const std::filesystem::path& origin,
                          const std::vector<std::filesystem::path>& folders);

  std::vector<std::shared_ptr<FileLock>> claims_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
