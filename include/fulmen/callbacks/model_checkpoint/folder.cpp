#include <algorithm>
#include <system_error>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/model_checkpoint/folder.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/checkpoint/set_aside.hpp>
#include <fulmen/checkpoint/shards.hpp>

namespace fulmen::detail {

namespace {

/// `stem.ckpt`, or the first of `stem-v1.ckpt`, `stem-v2.ckpt`, ... that is free.
std::string free_file_name(const std::string& stem, auto is_free) {
  std::string name = stem + ".ckpt";
  for (int version = 1; !is_free(name); ++version) name = fmt::format("{}-v{}.ckpt", stem, version);
  return name;
}

}  // namespace

State FileSignature::state() const {
  return {{"id", id},       {"name", name},
          {"step", step},   {"is_ranked", is_ranked},
          {"score", score}, {"is_for_restarts", is_for_restarts}};
}

std::optional<FileSignature> FileSignature::from(const State& entry, const std::filesystem::path& file) try {
  // One state is written under two names, and so bears two signatures.
  const State* twin = entry.find("twin");
  const State& author = twin != nullptr && twin->at("name").as<std::string>() == file.filename() ? *twin : entry;
  if (author.is_none() || author.at("name").as<std::string>() != file.filename()) return std::nullopt;
  const auto step = author.at("step").as<std::int64_t>();
  const auto score = author.at("score").as<std::optional<double>>();
  return FileSignature{author.at("id").as<std::string>(),
                       file.filename(),
                       step,
                       author.at("is_ranked").as<bool>(),
                       score,
                       saved_or(author, "is_for_restarts", !score || score == static_cast<double>(step))};
} catch (const StateError&) {
  return std::nullopt;
}

std::optional<FileSignature> FileSignature::of(const std::filesystem::path& file) {
  return from(peek(file, "written_by"), file);
}

CheckpointFolder::CheckpointFolder(const std::filesystem::path& given, Ranking empty)
    : path{given}, ranking{std::move(empty)} {}

bool CheckpointFolder::carry_on() {
  std::vector<Ranking::Entry> recorded = ranking.take_entries();
  std::vector<FileSignature> files;
  for (const std::filesystem::path& file : checkpoints_in(path.full())) {
    if (auto signature = FileSignature::of(file); signature && signature->id == id_ && !is_symlink(file))
      files.push_back(*std::move(signature));
  }
  std::ranges::sort(files, {}, [](const FileSignature& each) { return std::pair{each.step, each.name}; });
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
  State::List listed;
  if (lists_all || !unsigned_.empty()) {
    for (const Ranking::Entry& entry : ranking.entries()) {
      if (lists_all || unsigned_.contains(entry.name))
        listed.push_back({{"name", entry.name}, {"score", entry.score}, {"step", entry.step}});
    }
  }
  return {{"dirpath", path.full().string()},
          {"best_k_models", std::move(listed)},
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
