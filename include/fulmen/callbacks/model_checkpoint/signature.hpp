#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// What a `ModelCheckpoint` writes into each of its files.
struct FileSignature {
  std::string id;
  std::string name;  ///< A copy under another name is the user's.
  std::int64_t step = 0;
  bool is_ranked = false;
  std::optional<double> score{};
  bool is_for_restarts = true;  ///< It is kept for being new, and not for being good.

  [[nodiscard]] State state() const;

  /// From the file's entry "written_by".
  static std::optional<FileSignature> from(const State& entry, const std::filesystem::path& file);

  static std::optional<FileSignature> of(const std::filesystem::path& file);

  /// Of the files in a folder that bear this id, oldest first.
  static std::vector<FileSignature> all_with(const std::string& id, const std::filesystem::path& folder);
};

}  // namespace fulmen::detail
