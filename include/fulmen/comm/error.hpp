#pragma once

#include <optional>
#include <stdexcept>
#include <string_view>

namespace fulmen {

/// The ranks could not meet, or another rank failed.
class DistributedError : public std::runtime_error {
 public:
  explicit DistributedError(std::string_view message, std::optional<int> rank = {});

  /// The rank at fault, if it is known.
  [[nodiscard]] std::optional<int> rank() const noexcept { return rank_; }

 private:
  std::optional<int> rank_;
};

}  // namespace fulmen
