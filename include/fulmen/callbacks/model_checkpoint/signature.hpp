#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/checkpoint_file.hpp>

namespace fulmen::detail {

/// What a `ModelCheckpoint` writes into each of its files.
struct FileSignature {
  std::string id;
  std::string name;  ///< A copy under another name is the user's.
  std::int64_t step = 0;
  bool is_ranked = false;
  std::optional<double> score{};

  [[nodiscard]] State state() const {
    return {{"id", id}, {"name", name}, {"step", step}, {"is_ranked", is_ranked}, {"score", score}};
  }

  FULMEN_DETAIL_PREBUILT static std::optional<FileSignature> of(const std::filesystem::path& file) try {
    State author = author_of(file);
    // One state is written under two names, and so bears two signatures.
    if (const State* twin = author.find("twin");
        twin != nullptr && twin->at("name").as<std::string>() == file.filename())
      author = State(*twin);
    if (author.is_none() || author.at("name").as<std::string>() != file.filename()) return std::nullopt;
    return FileSignature{author.at("id").as<std::string>(), file.filename(), author.at("step").as<std::int64_t>(),
                         author.at("is_ranked").as<bool>(), author.at("score").as<std::optional<double>>()};
  } catch (const StateError&) {
    return std::nullopt;
  }

  /// Of the files in a folder that bear this id, oldest first.
  FULMEN_DETAIL_PREBUILT static std::vector<FileSignature> all_with(const std::string& id,
                                                                    const std::filesystem::path& folder) {
    std::vector<FileSignature> found;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{folder, error}; entry != end(entry); entry.increment(error)) {
      if (entry->path().extension() != ".ckpt" || entry->is_symlink()) continue;
      if (auto signature = of(entry->path()); signature && signature->id == id) found.push_back(*std::move(signature));
    }
    std::ranges::sort(found, {}, [](const FileSignature& each) { return std::pair{each.step, each.name}; });
    return found;
  }
};

}  // namespace fulmen::detail
