#include <fulmen/base/checks.hpp>
#include <fulmen/policies/compiled/captured.hpp>

namespace fulmen {

Captured::Captured(const CapturedOptions& options)
    : Replaying{"Captured",
                {.exact = true,
                 .max_recordings = options.max_recordings,
                 .initial_checks = options.initial_checks,
                 .replays_between_checks = options.check_every_n_steps}} {
  const detail::OptionChecks checks{"Captured"};
  checks.at_least("check_every_n_steps", options.check_every_n_steps, 1);
  checks.at_least("initial_checks", options.initial_checks, 1);
}

}  // namespace fulmen
