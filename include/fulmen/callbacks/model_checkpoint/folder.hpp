#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/callbacks/model_checkpoint/file_name.hpp>
#include <fulmen/callbacks/model_checkpoint/ranking.hpp>
#include <fulmen/callbacks/model_checkpoint/signature.hpp>
#include <fulmen/io/shards.hpp>

namespace fulmen::detail {

/// One run's share of a checkpoint folder. Its files bear its id, so it knows them after a kill or a move. Those who
/// choose names, write or delete hold the folder's `lock`, and a run that is alive holds a lock on its newest file.
class CheckpointFolder {
 public:
  CheckpointFolder(const std::filesystem::path& given, Ranking empty) : path{given}, ranking{std::move(empty)} {}

  FixedPath path;
  Ranking ranking;
  std::string last_name;
  std::optional<FixedPath> resumed_from;

  [[nodiscard]] FileLock lock() const { return FileLock::wait_for(path.full()); }
  [[nodiscard]] FileSignature sign(const std::string& name, std::int64_t step) const { return {id_, name, step}; }

  [[nodiscard]] FileSignature sign(const Ranking::Entry& entry) const {
    return {id_, entry.name, entry.step, true, entry.score};
  }

  /// Finds the files of the run that is resumed at `step`, and returns whether this is still their folder.
  FULMEN_DETAIL_PREBUILT bool carry_on(std::int64_t step) {
    const std::vector<Ranking::Entry> recorded = ranking.take_entries();
    const std::vector<FileSignature> files = FileSignature::all_with(id_, path.full());
    const bool is_same_folder =
        !recorded_path_.empty() && (FixedPath{recorded_path_}.full() == path.full() ||
                                    (resumed_from && resumed_from->full().parent_path() == path.full()));
    if (!is_same_folder) unsigned_.clear();
    if (!is_same_folder && files.empty()) id_ = unique_name();  // others may start from the same checkpoint
    const bool is_alive = std::ranges::any_of(files, [&](const FileSignature& file) {
      return FileLock::try_for(path.full() / file.name).result() == FileLock::Result::busy;
    });
    if (is_alive || (!files.empty() && files.back().step > step && !resumes_from_newest())) {
      warn(
          fmt::format("[ModelCheckpoint] the run that wrote this checkpoint {}, so its files in {} stay, and this one "
                      "ranks its own. To carry a run on, resume from latest_checkpoint(dirpath).",
                      is_alive ? "is still going" : "got further", path.shown().string()));
      *this = CheckpointFolder{path.shown(), ranking};
      return false;
    }
    const auto adopt = [&](const Ranking::Entry& entry) {
      if (ranking.keeps_any()) std::ranges::move(ranking.add(entry), std::back_inserter(surplus_));
    };
    std::vector<Ranking::Entry> older = recorded;
    if (!older.empty() && !older.front().score) std::ranges::reverse(older);  // the newest is first, and must come last
    for (const Ranking::Entry& entry : older) {
      if (unsigned_.contains(entry.name) && holds(entry.name) && !FileSignature::of(path.full() / entry.name))
        adopt(entry);
    }
    for (const FileSignature& file : files) {
      if (file.is_ranked) adopt({file.name, file.score, file.step});
    }
    if (!files.empty()) mark_in_use(files.back().name);
    return is_same_folder || !files.empty();
  }

  /// Another run's `last.ckpt` stays.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT std::string choose_last_name() const {
    const auto is_free = [&](const std::string& name) {
      return !ranking.contains(name) && (!holds(name) || is_own(name) || may_replace_origin(name));
    };
    return !last_name.empty() && is_free(last_name) ? last_name : free_file_name("last", is_free);
  }

  /// The name for a file of that score, if it earns one. It may take the name of one that it pushes out.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT std::optional<std::string> choose_name(const std::string& stem,
                                                                              std::optional<double> score,
                                                                              std::int64_t step) const {
    Ranking after = ranking;
    after.add({"", score, step});
    if (!after.contains("")) return std::nullopt;
    return free_file_name(stem, [&](const std::string& name) {
      return name != last_name && !after.contains(name) && (!holds(name) || (ranking.contains(name) && is_own(name)));
    });
  }

  [[nodiscard]] bool has_last_of(std::int64_t step) const {
    const auto signature = FileSignature::of(path.full() / last_name);
    return signature && signature->id == id_ && signature->step >= step;
  }

  void mark_in_use(const std::string& name) {
    in_use_.reset();
    in_use_ = std::make_shared<FileLock>(FileLock::try_for(path.full() / name));
  }
  void unmark_in_use() { in_use_.reset(); }

  /// Deletes files that dropped out of the ranking, and those that a resume found too many.
  FULMEN_DETAIL_PREBUILT void discard(const std::vector<std::string>& names) {
    surplus_.insert(surplus_.end(), names.begin(), names.end());
    for (const std::string& name : std::exchange(surplus_, {})) {
      std::error_code error;
      if (!ranking.contains(name) && is_own(name) && remove(path.full() / name, error))
        remove_other_shards(path.full() / name, "");
      if (error)
        warn(fmt::format("[ModelCheckpoint] cannot delete {}: {}", (path.shown() / name).string(), error.message()));
    }
  }

  [[nodiscard]] FULMEN_DETAIL_PREBUILT State state() const {
    return {{"dirpath", path.full().string()},
            {"best_k_models", ranking.state()},
            {"last_name", last_name},
            {"id", id_},
            {"unsigned", State::List(unsigned_.begin(), unsigned_.end())}};
  }

  FULMEN_DETAIL_PREBUILT void load(const State& state) {
    recorded_path_ = state.at("dirpath").as<std::string>();
    ranking.load(state.at("best_k_models"));
    const auto name = state.at("last_name").as<std::string>();
    last_name = Ranking::is_plain_name(name) ? name : "";
    id_ = saved_or(state, "id", id_);
    std::vector<std::string> all{last_name};  // in format 1 no file is signed
    for (const Ranking::Entry& entry : ranking.entries()) all.push_back(entry.name);
    const auto names = saved_or(state, "unsigned", all);
    unsigned_ = {names.begin(), names.end()};
  }

 private:
  [[nodiscard]] bool holds(const std::string& name) const {
    std::error_code unknown;
    return exists(symlink_status(path.full() / name, unknown));
  }

  [[nodiscard]] bool is_own(const std::string& name) const {
    const auto signature = FileSignature::of(path.full() / name);
    return signature ? signature->id == id_ : unsigned_.contains(name);
  }

  /// A run goes on with the `last.ckpt` that it resumed from, though its options have changed, unless that is in use.
  [[nodiscard]] bool may_replace_origin(const std::string& name) const {
    return recorded_path_.empty() && resumed_from && resumed_from->full() == path.full() / name &&
           FileLock::try_for(resumed_from->full()).result() != FileLock::Result::busy;
  }

  /// Whether the checkpoint is the one that its writer keeps for restarts. Other savers may then have got further.
  [[nodiscard]] bool resumes_from_newest() const {
    const auto origin = resumed_from ? FileSignature::of(resumed_from->full()) : std::nullopt;
    if (!origin || origin->score || origin->id == id_) return false;
    return std::ranges::none_of(FileSignature::all_with(origin->id, resumed_from->full().parent_path()),
                                [&](const FileSignature& file) { return file.step > origin->step; });
  }

  std::string id_ = unique_name();
  std::string recorded_path_;
  std::set<std::string> unsigned_;    // files of format 1 that the record names
  std::vector<std::string> surplus_;  // they stay until the run has saved, or has ended
  std::shared_ptr<FileLock> in_use_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
