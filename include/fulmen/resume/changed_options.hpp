#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/resume/optimizer_setup.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/tensor/state_text.hpp>

// At a resume an optimizer's option takes effect if the code has changed it since the run began. Files of Lightning and
// of format 1 do not tell how it began, so their options stay in force, and the user hears which they overrule.

namespace fulmen::detail {

/// The name of the setting that differs.
inline std::string last_key(const Difference& difference) {
  for (const State& step : std::views::reverse(difference.path)) {
    if (step.is<std::string>()) return step.as<std::string>();
  }
  return "";
}

/// What has changed in one setting. Python writes 0 where C++ has 0.0, which is no change.
inline std::vector<Difference> changes_in(const std::string& name, const State& before, const State& after) {
  const auto is_number = [](const State& value) { return value.is<std::int64_t>() || value.is<double>(); };
  std::vector<Difference> found = differences({{name, before}}, {{name, after}});
  std::erase_if(found, [&](const Difference& each) {
    return is_number(each.before) && is_number(each.after) && each.before.is<double>() != each.after.is<double>() &&
           each.before.as<double>() == each.after.as<double>();
  });
  return found;
}

/// The options that an optimizer was configured with, as far as an old or a Lightning file tells.
/// A schedule has since moved some of them.
inline State::List inferred_options(const State& optimizer, const State& schedule, const State::List& now) {
  State::List groups = options_in(optimizer);
  if (groups.empty()) return now;
  for (std::size_t i = 0; !schedule.is_none() && i < std::min(groups.size(), now.size()); ++i) {
    // PyTorch's plateau forgets the first rates, and its one cycle replaces them.
    const State* rates = groups[i].contains("max_lr") ? nullptr : schedule.find("base_lrs");
    groups[i]["lr"] = rates != nullptr && i < rates->list().size() ? rates->list()[i] : State{};
    for (const char* cycled : {"momentum", "betas"}) {
      if (now[i].contains(cycled)) groups[i][cycled] = now[i].at(cycled);
    }
  }
  return groups;
}

/// Puts the options that have changed since the run `began` into the optimizer's `saved` state.
/// Changed learning rates are returned instead, since a schedule may have moved the saved ones.
inline std::vector<std::optional<double>> take_changed_options(State& saved, const State::List& began,
                                                               const State::List& now) {
  std::vector<std::optional<double>> rates;
  const State* handovers = saved.find("handovers");
  const auto is_over = [](const State& handover) { return saved_or(handover, "handed_over", false); };
  if (handovers != nullptr && std::ranges::any_of(handovers->list(), is_over))
    return rates;  // after a handover, the configured options are those of the first optimizer
  const std::size_t saved_groups = options_in(saved).size();
  for (std::size_t group = 0; group < std::min(began.size(), now.size()); ++group) {
    std::optional<double>& rate = rates.emplace_back();
    for (const auto& [name, value] : now[group].dict()) {
      const State* earlier = began[group].find(name);
      if (earlier == nullptr || changes_in(name, *earlier, value).empty()) continue;
      if (name == "lr") {
        rate = value.as<double>();
      } else if (group < saved_groups) {
        place_in(saved, {State("param_groups"), State(group), State(name)}) = value;
      }
    }
  }
  return rates;
}

/// Warns of each option that the code has changed in vain, and adds it to `overruled`.
inline void compare_options(const State::List& saved, const State::List& now, std::int64_t optimizer_idx, bool warns,
                            std::vector<Difference>& overruled) {
  for (std::size_t group = 0; group < std::min(saved.size(), now.size()); ++group) {
    for (const auto& [name, value] : now[group].dict()) {
      const State* earlier = saved[group].find(name);
      if (earlier == nullptr || earlier->is_none() || value.is_none()) continue;
      const std::vector<Difference> found = changes_in(name, *earlier, value);
      overruled.insert(overruled.end(), found.begin(), found.end());
      if (found.empty() || !warns) continue;
      warn(fmt::format(
          "configure_optimizers gives {0} = {1} (optimizer {3}, group {4}), but the checkpoint's run began with "
          "{0} = {2}, and the checkpoint's options stay in force. To change one, set it in on_train_start.",
          name, yaml_value(value), yaml_value(*earlier), optimizer_idx, group));
    }
  }
}

/// The hyperparameters that are in force: the code's, except those that stand for an overruled option.
inline State hyperparameters_in_force(const State& saved, State now, const std::vector<Difference>& overruled,
                                      bool warns) {
  if (!saved.is<State::Dict>() || !now.is<State::Dict>()) return now;
  for (const auto& [name, earlier] : saved.dict()) {
    if (!now.contains(name)) continue;
    for (const Difference& change : changes_in(name, masked(earlier), masked(now.at(name)))) {
      const std::string key = last_key(change);
      const bool is_overruled = std::ranges::any_of(overruled, [&](const Difference& option) {
        const bool has_its_values = same_leaf(option.before, change.before) && same_leaf(option.after, change.after);
        return has_its_values || key == last_key(option) || (key == "learning_rate" && last_key(option) == "lr");
      });
      if (is_overruled) place_in(now, change.path) = change.before;
      if (!warns) continue;
      warn(fmt::format(
          "the hyperparameter '{}' is {} in the checkpoint and {} in the code. The {} is in force, and is recorded.",
          key, yaml_value(change.before), yaml_value(change.after), is_overruled ? "first" : "second"));
    }
  }
  return now;
}

}  // namespace fulmen::detail
