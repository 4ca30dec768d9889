#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

namespace fulmen::detail {

/// Gives each fit on one loader another order. `seed_everything` starts the sequence again, so that a fit can be
/// repeated. Copies of a loader count together.
class FitSalts {
 public:
  /// For a loader that was given its seed: every fit is as the first.
  FitSalts() = default;

  static FitSalts varying();

  /// What to mix into the loader's seed, or 0 for nothing.
  [[nodiscard]] std::uint64_t next() const;

 private:
  struct Count {
    std::mutex mutex;
    std::optional<std::uint64_t> first_seed;
    std::uint64_t seedings = 0;
    std::uint64_t fits = 0;
  };

  std::shared_ptr<Count> count_;
};

}  // namespace fulmen::detail
