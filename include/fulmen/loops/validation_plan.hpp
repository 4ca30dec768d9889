#pragma once

#include <cstdint>
#include <optional>

#include <fulmen/run/options.hpp>
#include <fulmen/run/position.hpp>

namespace fulmen::detail {

/// When validation is due.
class ValidationPlan {
 public:
  ValidationPlan() = default;

  ValidationPlan(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches);

  void fit_to(const TrainerOptions& options, std::optional<std::int64_t> epoch_batches);

  /// An epoch of unknown length shows only at its end that it was too short.
  void warn_if_out_of_reach(std::int64_t epoch_batches);

  [[nodiscard]] bool in_epoch(std::int64_t epoch) const;
  [[nodiscard]] bool at_epoch_end() const { return !every_n_batches_; }
  [[nodiscard, gnu::always_inline]] bool due(const Position& position) const {
    if (at_epoch_end()) return position.is_exhausted() && in_epoch(position.epoch());
    return (every_n_epochs_ ? position.batches() : position.total_batches()) % *every_n_batches_ == 0 &&
           in_epoch(position.epoch());
  }

 private:
  bool enabled_ = false;
  bool warned_ = false;
  std::optional<std::int64_t> every_n_epochs_;
  std::optional<std::int64_t> every_n_batches_;
};

}  // namespace fulmen::detail
