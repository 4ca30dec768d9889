#pragma once

#include <filesystem>

namespace fulmen::detail {

/// The place that a path meant when this was made, whatever becomes of the working directory or of a link in it.
class FixedPath {
 public:
  FixedPath() = default;
  explicit FixedPath(std::filesystem::path given);

  /// The one spelling of that place.
  [[nodiscard]] const std::filesystem::path& full() const { return full_; }
  /// The user's spelling, for as long as it leads there.
  [[nodiscard]] const std::filesystem::path& shown() const { return resolved(given_) == full_ ? given_ : full_; }

 private:
  static std::filesystem::path resolved(const std::filesystem::path& path);

  std::filesystem::path given_;
  std::filesystem::path full_;
};

}  // namespace fulmen::detail
