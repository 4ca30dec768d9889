#include <algorithm>
#include <system_error>
#include <utility>

#include <fulmen/callbacks/model_checkpoint/file_name.hpp>
#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/callbacks/model_checkpoint/signature.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/shards.hpp>

namespace fulmen::detail {

CheckpointFolder::CheckpointFolder(const std::filesystem::path& given, Ranking empty)
    : path{given}, ranking{std::move(empty)} {}

bool CheckpointFolder::carry_on() {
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

void CheckpointFolder::start_afresh() {
  ranking.take_entries();
  *this = CheckpointFolder{path.shown(), ranking};
}

std::string CheckpointFolder::choose_last_name() {
  const auto is_free = [&](const std::string& name) {
    return !ranking.contains(name) && (holds(name) ? is_own(name) || may_replace_origin(name) : claim(name));
  };
  return !last_name.empty() && is_free(last_name) ? last_name : free_file_name("last", is_free);
}

std::optional<std::string> CheckpointFolder::choose_name(const std::string& stem, std::optional<double> score,
                                                         std::int64_t step) {
  const auto loser = ranking.loser_to({"", score, step});
  if (loser && loser->name.empty()) return std::nullopt;
  return free_file_name(stem, [&](const std::string& name) {
    const bool gives_way = loser && loser->name == name;
    if (name == last_name || (ranking.contains(name) && !gives_way)) return false;
    return holds(name) ? gives_way && is_own(name) : claim(name);
  });
}

bool CheckpointFolder::has_last_of(std::int64_t step) const {
  const auto signature = FileSignature::of(path.full() / last_name);
  return signature && signature->id == id_ && signature->step >= step;
}

void CheckpointFolder::discard(const std::optional<Ranking::Entry>& loser, const std::optional<std::string>& spoiled) {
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

State CheckpointFolder::state(bool lists_all) const {
  const auto is_listed = [&](const std::string& name) { return lists_all || unsigned_.contains(name); };
  return {{"dirpath", path.full().string()},
          {"best_k_models", lists_all || !unsigned_.empty() ? ranking.state(is_listed) : State(State::List{})},
          {"last_name", last_name},
          {"id", id_},
          {"unsigned", State::List(unsigned_.begin(), unsigned_.end())}};
}

void CheckpointFolder::load(const State& state) {
  recorded_path_ = state.at("dirpath").as<std::string>();
  ranking.load(state.at("best_k_models"));
  const auto name = state.at("last_name").as<std::string>();
  last_name = Ranking::is_plain_name(name) ? name : "";
  id_ = state.at("id").as<std::string>();
  const auto names = state.at("unsigned").as<std::vector<std::string>>();
  unsigned_ = {names.begin(), names.end()};
}

bool CheckpointFolder::holds(const std::string& name) const {
  std::error_code unknown;
  return exists(symlink_status(path.full() / name, unknown));
}

bool CheckpointFolder::claim(const std::string& name) {
  if (claims_.contains(name)) return true;
  auto lock = std::make_shared<FileLock>(FileLock::occupy(path.full(), name));
  if (lock->result() == FileLock::Result::busy || holds(name)) return false;
  claims_[name] = std::move(lock);
  return true;
}

bool CheckpointFolder::is_own(const std::string& name) const {
  const auto signature = FileSignature::of(path.full() / name);
  return signature ? signature->id == id_ : unsigned_.contains(name);
}

bool CheckpointFolder::may_replace_origin(const std::string& name) const {
  return recorded_path_.empty() && resumed_from && resumed_from->full() == path.full() / name &&
         !peek(path.full() / name, format_version_key).is_none();
}

}  // namespace fulmen::detail
