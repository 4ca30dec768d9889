#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/callbacks/model_checkpoint/signature.hpp>
#include <fulmen/io/latest_checkpoint.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// What the savers of a run agree on, through its `notes`: where they save, and whether the files there are its own.
class RunFolders {
 public:
  /// How good a folder is for the savers that were given none.
  enum class Use : std::uint8_t { emergency, best_files, restarts };

  /// Call it in `setup`.
  FULMEN_DETAIL_PREBUILT static void declare(const RunContext& run, const std::filesystem::path& folder, Use use) {
    State& uses = run.notes()["checkpoint folders"];
    uses[folder.string()] = std::max(static_cast<int>(use), saved_or(uses, folder.string(), 0));
  }

  /// Tells of a `ModelCheckpoint` that the checkpoint knows.
  static void declare_saver(const RunContext& run, const std::string& id) { run.notes()["savers"][id] = true; }

  /// Where a restart is most likely to look.
  FULMEN_DETAIL_PREBUILT static std::filesystem::path main(const RunContext& run) {
    const State* uses = run.notes().find("checkpoint folders");
    if (uses == nullptr) return "checkpoints";
    return std::ranges::max_element(uses->dict(), {}, [](const auto& use) { return use.second.template as<int>(); })
        ->first;
  }

  /// Whether the run has resumed from one that is still going, or that got further. Rank 0 knows it after `enter`.
  static bool is_branch(const RunContext& run) { return saved_or(run.notes(), "is a branch", false); }

  /// All ranks call it before the first step. It throws unless `file` can be written, and read by all of them.
  void enter(auto& run, const std::filesystem::path& file) {
    if (run.is_global_zero()) {
      require_writable(file);
      declare(run, FixedPath{file.parent_path()}.full(), Use::emergency);
      if (!run.notes().contains("is a branch")) settle(run);
    }
    if (run.world_size() == 1) return;
    std::optional<AtomicFile> probe;
    if (run.is_global_zero()) probe.emplace(file);
    const std::string name = run.accelerator().broadcast(probe ? probe->partial().filename().string() : "");
    std::error_code unknown;
    require_seen_by_all(file, run.accelerator().all_gather(exists(file.parent_path() / name, unknown)));
  }

  /// From here on, a resumed run may take the files over.
  void leave() { claims_.clear(); }

 private:
  struct File {
    CheckpointLabel label;
    FileSignature signature;
  };

  static void require_seen_by_all(const std::filesystem::path& file, const std::vector<bool>& sees) {
    const auto blind =
        std::find(sees.begin(), sees.end(), false);  // NOLINT(modernize-use-ranges): not for vector<bool>
    if (blind == sees.end()) return;
    misconfigured(
        "[Trainer] rank {} does not see what rank 0 writes to '{}', so it could not resume from there. Save to a "
        "folder "
        "that all ranks share.",
        blind - sees.begin(), file.parent_path().string());
  }

  /// Marks the folders as this run's while it lives. False if another process has the same run there.
  bool claim(const RunContext& run, const std::vector<std::filesystem::path>& folders) {
    claims_.clear();
    for (std::error_code ignored; const auto& folder : folders) {
      create_directories(folder, ignored);
      claims_.push_back(std::make_shared<FileLock>(FileLock::occupy(folder, "run " + run.id())));
    }
    return std::ranges::none_of(claims_, [](const auto& each) { return each->result() == FileLock::Result::busy; });
  }

  FULMEN_DETAIL_PREBUILT void settle(RunContext& run) {
    std::vector<std::filesystem::path> folders;
    for (const auto& [folder, use] : run.notes().at("checkpoint folders").dict()) folders.emplace_back(folder);
    const bool is_alive = !claim(run, folders);
    const auto& origin = run.run_options().ckpt_path;
    const bool branches = is_alive || (origin && got_further(run, FixedPath{*origin}.full(), folders));
    run.notes()["is a branch"] = branches;
    if (!branches) return;
    run.renew_id();
    claim(run, folders);
    warn(
        fmt::format("the run that wrote this checkpoint {}, so its files stay, and this one is a new run. To carry a "
                    "run on, resume "
                    "from latest_checkpoint(dirpath).",
                    is_alive ? "is still going" : "got further"));
  }

  /// A restart from the newest file of its kind carries the run on, though savers of other kinds may have later files.
  static bool got_further(const RunContext& run, const std::filesystem::path& origin,
                          const std::vector<std::filesystem::path>& folders) {
    std::vector<File> files;
    for (const auto& folder : folders) {
      for (const auto& path : checkpoints_in(folder)) {
        const auto label = CheckpointLabel::try_read(path);
        const auto signature =
            label && label->run.name == run.id() ? FileSignature::from(label->author, path) : std::nullopt;
        if (signature) files.push_back({*label, *signature});
      }
    }
    const State author = peek(origin, "written_by");
    const auto signature = FileSignature::from(author, origin);
    const auto is_beside = [&](const File& file) { return file.label.path.parent_path() == origin.parent_path(); };
    const bool restarts_here =
        std::ranges::any_of(files, [&](const File& file) { return file.signature.is_for_restarts && is_beside(file); });
    return std::ranges::any_of(files, [&](const File& file) {
      const bool is_by_its_saver = author.contains("id") && same_leaf(author.at("id"), file.signature.id);
      const bool is_by_a_stranger = !run.notes()["savers"].contains(file.signature.id);
      const bool is_a_better_start = file.signature.is_for_restarts && !(signature && signature->is_for_restarts) &&
                                     (is_beside(file) || !restarts_here);
      return file.label.step > run.global_step() && (is_by_its_saver || is_by_a_stranger || is_a_better_start) &&
             !fault_of(file.label.path);
    });
  }

  std::vector<std::shared_ptr<FileLock>> claims_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
