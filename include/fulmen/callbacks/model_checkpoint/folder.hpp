#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/run_id.hpp>
#include <fulmen/callbacks/model_checkpoint/ranking.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// What a `ModelCheckpoint` writes into each of its files, by which it knows them later.
struct FileSignature {
  std::string id;    ///< Of the saver.
  std::string name;  ///< A copy under another name is the user's.
  std::int64_t step = 0;
  bool is_ranked = false;
  std::optional<double> score{};
  bool is_for_restarts = true;  ///< It is kept for being new, and not for being good.

  [[nodiscard]] State state() const;

  /// From the file's entry "written_by".
  static std::optional<FileSignature> from(const State& entry, const std::filesystem::path& file);

  static std::optional<FileSignature> of(const std::filesystem::path& file);
};

/// One saver's share of a checkpoint folder. Its files bear its id, so it knows them after a kill or a move, and it
/// touches no others. It claims a new name until the file has it.
class CheckpointFolder {
 public:
  CheckpointFolder(const std::filesystem::path& given, Ranking empty);

  FixedPath path;
  Ranking ranking;
  std::string last_name;
  std::optional<FixedPath> resumed_from;

  [[nodiscard]] const std::string& id() const { return id_; }

  /// Finds the files of the run that is resumed, and returns whether this is still their folder.
  bool carry_on();

  /// Leaves the files to the run that wrote them.
  void start_afresh();

  /// Another run's `last.ckpt` stays.
  std::string choose_last_name();

  /// The name for a file of that score, if it earns one. It may take the name of the one that it pushes out.
  std::optional<std::string> choose_name(const std::string& stem, std::optional<double> score, std::int64_t step);

  void release_names() { claims_.clear(); }

  [[nodiscard]] bool has_last_of(std::int64_t step) const;

  /// Deletes a file that dropped out of the ranking, and those that a resume found too many. Those from before a
  /// buffer was `spoiled` stay.
  void discard(const std::optional<Ranking::Entry>& loser = {}, const std::optional<std::string>& spoiled = {});

  /// A checkpoint need not list the files that a resume finds by their signatures, and there may be thousands.
  [[nodiscard]] State state(bool lists_all = false) const;

  void load(const State& state);

 private:
  [[nodiscard]] bool holds(const std::string& name) const;

  /// Whoever had claimed the name may have written the file just now, so it looks again.
  bool claim(const std::string& name);

  [[nodiscard]] bool is_own(const std::string& name) const;

  /// A run goes on with the `last.ckpt` that it resumed from, though its options have changed, if fulmen wrote it.
  [[nodiscard]] bool may_replace_origin(const std::string& name) const;

  std::string id_ = unique_name();
  std::string recorded_path_;
  std::set<std::string> unsigned_;                           // files without a signature that the record names
  std::vector<std::string> surplus_;                         // they stay until the run has saved, or has ended
  std::map<std::string, std::shared_ptr<FileLock>> claims_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
