#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// Gives each fit on one loader another order. `seed_everything` starts the sequence again, so that a fit can be
/// repeated. Copies of a loader count together.
class FitSalts {
 public:
  /// For a loader that was given its seed: every fit is as the first.
  FitSalts() = default;

  static FitSalts varying() {
    FitSalts salts;
    salts.count_ = std::make_shared<Count>();
    return salts;
  }

  /// What to mix into the loader's seed, or 0 for nothing.
  [[nodiscard]] std::uint64_t next() const {
    if (!count_) return 0;
    const std::scoped_lock lock{count_->mutex};
    const std::uint64_t seed = seeding.latest;
    if (!count_->first_seed) count_->first_seed = seed;
    if (const std::uint64_t calls = seeding.calls; std::exchange(count_->seedings, calls) != calls) count_->fits = 0;
    const std::uint64_t fit = count_->fits++;
    return fit == 0 && seed == count_->first_seed ? 0 : mix_seed(seed, fit);
  }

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
