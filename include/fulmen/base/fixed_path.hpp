#pragma once

#include <filesystem>

namespace fulmen::detail {

/// A path that is resolved once, so that a later change of the working directory or of a link does not move it.
class FixedPath {
 public:
  FixedPath() = default;
  explicit FixedPath(std::filesystem::path given);

  /// The absolute, canonical path.
  [[nodiscard]] const std::filesystem::path& full() const { return full_; }
  /// The user's spelling, for messages, as long as it still leads to the same place.
  [[nodiscard]] const std::filesystem::path& shown() const { return resolved(given_) == full_ ? given_ : full_; }

 private:
  static std::filesystem::path resolved(const std::filesystem::path& path);

  std::filesystem::path given_;
  std::filesystem::path full_;
};

}  // namespace fulmen::detail
