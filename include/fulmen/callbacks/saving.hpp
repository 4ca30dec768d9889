#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/run/context.hpp>

// What the savers share, which are the callbacks that write checkpoints.

namespace fulmen::detail {

/// What a saver needs of a run, without the run's type, so that the saver is compiled once. It refers to the run.
class SavingRun {
 public:
  template <class Run>
  static SavingRun of(Run& run) {
    return {run, Ranks::of(run.accelerator()), run.trainer().options().max_epochs.has_value(),
            [](RunContext& context) { return static_cast<Run&>(context).collect_checkpoint(); }};
  }

  RunContext& operator*() const { return context_; }
  RunContext* operator->() const { return &context_; }
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }
  /// Whether the user has set `max_epochs`.
  [[nodiscard]] bool limits_epochs() const { return limits_epochs_; }
  [[nodiscard]] State collect_checkpoint() const { return collect_(context_); }

  /// Rank 0's decision, on every rank. Clocks, files and step values differ between ranks, which must save together.
  [[nodiscard]] State from_rank_zero(c10::function_ref<State()> decide) const;

 private:
  SavingRun(RunContext& context, Ranks ranks, bool limits_epochs, State (*collect)(RunContext&))
      : context_{context}, ranks_{ranks}, limits_epochs_{limits_epochs}, collect_{collect} {}

  RunContext& context_;
  Ranks ranks_;
  bool limits_epochs_;
  State (*collect_)(RunContext&);
};

/// What a run's savers agree on: where they save, and whether the files there are this run's own.
class RunFolders {
 public:
  /// How good a folder is for the savers that were given none.
  enum class Use : std::uint8_t { emergency, best_files, restarts };

  /// Makes a saver's folder known to the others. Call it in `setup`.
  static void declare(const RunContext& run, const std::filesystem::path& folder, Use use);

  /// Notes the id of a `ModelCheckpoint` whose state the resumed checkpoint holds.
  static void declare_saver(const RunContext& run, const std::string& id);

  /// The folder in which a restart is most likely to look.
  static std::filesystem::path main(const RunContext& run);

  /// Whether the run has resumed from one that is still going, or that got further. Rank 0 knows it after `enter`.
  static bool is_branch(const RunContext& run);

  /// All ranks call it before the first step. It throws unless `file` can be written, and read by all of them.
  void enter(const SavingRun& run, const std::filesystem::path& file);

  /// From here on, a resumed run may take the files over.
  void leave() { claims_.clear(); }

 private:
  /// Marks the folders as this run's while it lives. False if another process has the same run there.
  bool claim(const RunContext& run, const std::vector<std::filesystem::path>& folders);

  /// Decides whether a resumed run carries the earlier one on, or is a branch with an id of its own.
  void settle(RunContext& run);

  std::vector<std::shared_ptr<FileLock>> claims_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
