#include <algorithm>
#include <utility>

#include <fulmen/callbacks/model_checkpoint/signature.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>

namespace fulmen::detail {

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

std::vector<FileSignature> FileSignature::all_with(const std::string& id, const std::filesystem::path& folder) {
  std::vector<FileSignature> found;
  for (const std::filesystem::path& file : checkpoints_in(folder)) {
    if (auto signature = of(file); signature && signature->id == id && !is_symlink(file))
      found.push_back(*std::move(signature));
  }
  std::ranges::sort(found, {}, [](const FileSignature& each) { return std::pair{each.step, each.name}; });
  return found;
}

}  // namespace fulmen::detail
