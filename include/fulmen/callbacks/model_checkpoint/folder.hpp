#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/base/run_id.hpp>
#include <fulmen/callbacks/model_checkpoint/file_name.hpp>
#include <fulmen/callbacks/model_checkpoint/ranking.hpp>
#include <fulmen/callbacks/model_checkpoint/signature.hpp>
#include <fulmen/io/set_aside.hpp>
#include <fulmen/io/shards.hpp>

namespace fulmen::detail {

/// One saver's share of a checkpoint folder. Its files bear its id, so it knows them after a kill or a move, and it
/// touches no others. It claims a new name until the file has it.
class CheckpointFolder {
 public:
  CheckpointFolder(const std::filesystem::path& given, Ranking empty) : path{given}, ranking{std::move(empty)} {}

  FixedPath path;
  Ranking ranking;
  std::string last_name;
  std::optional<FixedPath> resumed_from;

  [[nodiscard]] const std::string& id() const { return id_; }

  /// Finds the files of the run that is resumed, and returns whether this is still their folder.
  FULMEN_DETAIL_PREBUILT bool carry_on() {
    std::vector<Ranking::Entry> recorded = ranking.take_entries();
    const std::vector<FileSignature> files = FileSignature::all_with(id_, path.full());
    const bool is_same_folder =
        !recorded_path_.empty() && (FixedPath{recorded_path_}.full() == path.full() ||
                                    (resumed_from && resumed_from->full().parent_path() == path.full()));
    if (!is_same_folder) unsigned_.clear();
    if (!is_same_folder && files.empty()) id_ = unique_name();  // others may start from the same checkpoint
    const auto adopt = [&](const Ranking::Entry& entry) {
      if (const auto loser = ranking.keeps_any() ? ranking.add(entry) : std::nullopt) surplus_.push_back(loser->name);
    };
    std::ranges::sort(recorded, {}, &Ranking::Entry::arrival);
    for (const Ranking::Entry& entry : recorded) {
      if (unsigned_.contains(entry.name) && holds(entry.name) && !FileSignature::of(path.full() / entry.name))
        adopt(entry);
    }
    for (const FileSignature& file : files) {
      if (file.is_ranked) adopt({file.name, file.score, file.step});
    }
    return is_same_folder || !files.empty();
  }

  /// Leaves the files to the run that wrote them.
  void start_afresh() {
    ranking.take_entries();
    *this = CheckpointFolder{path.shown(), ranking};
  }

  /// Another run's `last.ckpt` stays.
  FULMEN_DETAIL_PREBUILT std::string choose_last_name() {
    const auto is_free = [&](const std::string& name) {
      return !ranking.contains(name) && (holds(name) ? is_own(name) || may_replace_origin(name) : claim(name));
    };
    return !last_name.empty() && is_free(last_name) ? last_name : free_file_name("last", is_free);
  }

  /// The name for a file of that score, if it earns one. It may take the name of the one that it pushes out.
  FULMEN_DETAIL_PREBUILT std::optional<std::string> choose_name(const std::string& stem, std::optional<double> score,
                                                                std::int64_t step) {
    const auto loser = ranking.loser_to({"", score, step});
    if (loser && loser->name.empty()) return std::nullopt;
    return free_file_name(stem, [&](const std::string& name) {
      const bool gives_way = loser && loser->name == name;
      if (name == last_name || (ranking.contains(name) && !gives_way)) return false;
      return holds(name) ? gives_way && is_own(name) : claim(name);
    });
  }

  void release_names() { claims_.clear(); }

  [[nodiscard]] bool has_last_of(std::int64_t step) const {
    const auto signature = FileSignature::of(path.full() / last_name);
    return signature && signature->id == id_ && signature->step >= step;
  }

  /// Deletes a file that dropped out of the ranking, and those that a resume found too many. Those from before a
  /// buffer was `spoiled` stay.
  FULMEN_DETAIL_PREBUILT void discard(const std::optional<Ranking::Entry>& loser = {},
                                      const std::optional<std::string>& spoiled = {}) {
    if (loser) surplus_.push_back(loser->name);
    for (const std::string& name : std::exchange(surplus_, {})) {
      const std::filesystem::path file = path.full() / name;
      if (ranking.contains(name) || !is_own(name) || (spoiled && has_sound_buffer(file, *spoiled))) continue;
      std::error_code error;
      if (remove(file, error)) remove_other_shards(file, "");
      if (error)
        warn(fmt::format("[ModelCheckpoint] cannot delete {}: {}", (path.shown() / name).string(), error.message()));
    }
  }

  /// A checkpoint need not list the files that a resume finds by their signatures, and there may be thousands.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT State state(bool lists_all = false) const {
    const auto is_listed = [&](const std::string& name) { return lists_all || unsigned_.contains(name); };
    return {{"dirpath", path.full().string()},
            {"best_k_models", lists_all || !unsigned_.empty() ? ranking.state(is_listed) : State(State::List{})},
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

  /// Whoever had claimed the name may have written the file just now, so it looks again.
  bool claim(const std::string& name) {
    if (claims_.contains(name)) return true;
    auto lock = std::make_shared<FileLock>(FileLock::occupy(path.full(), name));
    if (lock->result() == FileLock::Result::busy || holds(name)) return false;
    claims_[name] = std::move(lock);
    return true;
  }

  [[nodiscard]] bool is_own(const std::string& name) const {
    const auto signature = FileSignature::of(path.full() / name);
    return signature ? signature->id == id_ : unsigned_.contains(name);
  }

  /// A run goes on with the `last.ckpt` that it resumed from, though its options have changed, if fulmen wrote it.
  [[nodiscard]] bool may_replace_origin(const std::string& name) const {
    return recorded_path_.empty() && resumed_from && resumed_from->full() == path.full() / name &&
           !peek(path.full() / name, format_version_key).is_none();
  }

  std::string id_ = unique_name();
  std::string recorded_path_;
  std::set<std::string> unsigned_;                           // files of format 1 that the record names
  std::vector<std::string> surplus_;                         // they stay until the run has saved, or has ended
  std::map<std::string, std::shared_ptr<FileLock>> claims_;  // shared, so that a trainer can be copied
};

}  // namespace fulmen::detail
