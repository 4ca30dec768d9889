#pragma once

#include <fulmen/base/checks.hpp>
#include <fulmen/policies/compiled/replaying.hpp>

namespace fulmen {

/// Records the training step's forward and backward pass, and replays them without autograd, to LibTorch's own bits.
/// What cannot be replayed runs eagerly.
class Captured : public detail::compiled::Replaying {
 public:
  Captured() : Captured{CapturedOptions{}} {}
  explicit Captured(const CapturedOptions& options)
      : Replaying{"Captured",
                  {.exact = true,
                   .max_recordings = options.max_recordings,
                   .initial_checks = options.initial_checks,
                   .replays_between_checks = options.check_every_n_steps}} {
    const detail::OptionChecks checks{"Captured"};
    checks.at_least("check_every_n_steps", options.check_every_n_steps, 1);
    checks.at_least("initial_checks", options.initial_checks, 1);
  }
};

}  // namespace fulmen
