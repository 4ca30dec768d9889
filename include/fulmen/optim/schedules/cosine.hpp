#pragma once

#include <cstdint>
#include <span>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::detail {

/// Falls from 1 to 0 along half a cosine wave as `progress` goes from 0 to 1.
double cosine_fall(double progress);

}  // namespace fulmen::detail

namespace fulmen::optim {

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;  ///< The lowest rate.
  Count t_max = 0;     ///< The step that reaches it, PyTorch's `T_max`. Required.
};

/// Lowers the rates to `eta_min` along a cosine. Past `t_max` they rise again, as in PyTorch.
class CosineAnnealingLR {
 public:
  explicit CosineAnnealingLR(CosineAnnealingLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  friend struct detail::ScheduleLength;

  /// The step that reaches `eta_min`.
  [[nodiscard]] std::int64_t length() const noexcept { return options_.t_max; }

  CosineAnnealingLROptions options_;
};

/// The options of `CosineAnnealingWarmRestarts`.
struct CosineAnnealingWarmRestartsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;  ///< The lowest rate.
  Count t_0 = 0;       ///< The steps until the first restart, PyTorch's `T_0`. Required.
  Count t_mult = 1;    ///< Each period is this many times as long as the last.
};

/// Lowers the rates to `eta_min` along a cosine, again and again from their initial values.
class CosineAnnealingWarmRestarts {
 public:
  explicit CosineAnnealingWarmRestarts(CosineAnnealingWarmRestartsOptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  CosineAnnealingWarmRestartsOptions options_;
};

/// The options of `WarmupCosineLR`.
struct WarmupCosineLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;       ///< The rate from `total_steps` on.
  double start_factor = 0;  ///< The share of the initial rate at step 0.
  Count total_steps = 0;    ///< The steps of both phases together. Required.
  Count warmup_steps = 0;   ///< The step that reaches the initial rate.
};

/// Raises the rates in a straight line to their initial values, lowers them along a cosine, then stays at `eta_min`.
class WarmupCosineLR {
 public:
  explicit WarmupCosineLR(WarmupCosineLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

  /// The step at which it ends.
  [[nodiscard]] std::int64_t total_steps() const noexcept { return options_.total_steps; }

 private:
  [[nodiscard]] double rate(std::int64_t step, double peak) const;

  WarmupCosineLROptions options_;
};

}  // namespace fulmen::optim
