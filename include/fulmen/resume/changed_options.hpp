#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/tensor/differences.hpp>

// At a resume an optimizer's option takes effect if the code has changed it since the run began. Files of Lightning and
// of format 1 do not tell how it began, so their options stay in force, and the user hears which they overrule.

namespace fulmen::detail {

/// What such a file tells of how an optimizer was configured. A schedule has since moved some options.
State::List inferred_options(const State& optimizer, const State& schedule, const State::List& now);

/// Puts the options that have changed since the run `began` into the optimizer's `saved` state, but for the rates,
/// which a schedule may have moved. It returns those.
std::vector<std::optional<double>> take_changed_options(State& saved, const State::List& began, const State::List& now);

bool has_any(const std::vector<std::optional<double>>& rates);

/// Goes on as if the groups had begun at these rates.
template <class Entry>
void set_initial_rates(Entry& entry, const std::vector<std::optional<double>>& rates) {
  if (!has_any(rates)) return;
  if constexpr (Specializes<Entry, optim::Scheduled>) {
    entry.rebase(rates);
  } else {
    for (std::size_t group = 0; group < rates.size(); ++group) {
      if (rates[group]) optim::set_learning_rate(unwrap_optimizer(entry), group, *rates[group]);
    }
  }
}

/// Warns of each option that the code has changed in vain, and adds it to `overruled`.
void compare_options(const State::List& saved, const State::List& now, std::int64_t optimizer_idx, bool warns,
                     std::vector<Difference>& overruled);

/// The hyperparameters that are in force: the code's, except those that stand for an overruled option.
State hyperparameters_in_force(const State& saved, State now, const std::vector<Difference>& overruled, bool warns);

}  // namespace fulmen::detail
