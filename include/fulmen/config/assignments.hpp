#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/passwords.hpp>
#include <fulmen/config/settings.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail::config {

/// The most text that all `${name}` references of a config may stand for.
inline constexpr std::size_t max_referred_bytes = 1 << 20;

/// Whether a value, or one in its lists, is text for which `holds`.
bool has_text(const YAML::Node& value, const auto& holds) {
  if (!value.IsSequence()) return value.IsScalar() && holds(value.Scalar());
  return std::any_of(value.begin(), value.end(), [&](const YAML::Node& element) { return has_text(element, holds); });
}

/// Gives settings their values from files. A value with `${name}`, or with `***` for a secret, waits until all files
/// and flags have been read.
class Assignments {
 public:
  explicit Assignments(const Settings& settings) : settings_{settings} {}

  void add(const Setting& setting, const YAML::Node& value, const std::string& where) {
    const auto has_mask = [&](const std::string& text) {
      if (setting.is_secret) return text == secret_mask;
      const bool has_one_in_a_url = text.find(":***@") != std::string::npos || text.find("=***") != std::string::npos;
      return has_one_in_a_url && text.find("://") != std::string::npos;
    };
    if (has_text(value, has_mask)) {
      // An earlier file or the default may have the same value, with its password.
      if (waiting_.contains(&setting) || !is_written_as(value, recorded(setting.state()))) masked_[&setting] = where;
      return;
    }
    forget(setting);
    if (has_text(value, [](const std::string& text) { return text.find("${") != std::string::npos; })) {
      waiting_.emplace(&setting, Waiting{value, where});
    } else {
      assign(setting, value, where);
    }
  }

  /// Drops what is waiting for a setting that gets a later value.
  void forget(const Setting& setting) {
    waiting_.erase(&setting);
    masked_.erase(&setting);
  }

  /// Resolves what is waiting. Call it after the last flag.
  void finish() {
    if (!masked_.empty()) {
      const auto& [setting, where] = *masked_.begin();
      misconfigured("[parse_config] {0}: {1} was saved with {2} in place of a secret. Give it again with --{1}.", where,
                    setting->name, secret_mask);
    }
    while (!waiting_.empty()) resolve(*waiting_.begin()->first);
  }

 private:
  struct Waiting {
    YAML::Node value;
    std::string where;
  };

  static bool is_written_as(const YAML::Node& value, const State& state) {
    if (!value.IsSequence()) return state.is<std::string>() && value.Scalar() == state.as<std::string>();
    return state.is<State::List>() &&
           std::equal(value.begin(), value.end(), state.list().begin(), state.list().end(), is_written_as);
  }

  void resolve(const Setting& setting) {
    const auto entry = waiting_.extract(&setting);
    if (!entry) return;
    resolving_.insert(&setting);
    const std::string& where = entry.mapped().where;
    assign(setting, entry.mapped().value, where, [&](std::string_view text) { return expanded(text, setting, where); });
    resolving_.erase(&setting);
  }

  std::string expanded(std::string_view rest, const Setting& setting, const std::string& where) {
    std::string text;
    for (std::size_t start = 0; (start = rest.find("${")) != std::string_view::npos;) {
      const bool is_escaped = rest.substr(0, start).ends_with('\\');
      text += rest.substr(0, is_escaped ? start - 1 : start);
      rest.remove_prefix(start + 2);
      if (is_escaped) {
        text += "${";
        continue;
      }
      const std::size_t end = rest.find('}');
      text += referred(end == std::string_view::npos ? "" : rest.substr(0, end), setting, where);
      rest.remove_prefix(end + 1);
    }
    return text.append(rest);
  }

  /// The text that `${name}` stands for in the value of `setting`.
  std::string referred(std::string_view name, const Setting& setting, const std::string& where) {
    const auto refuse = [&](std::string_view problem) {
      misconfigured("[parse_config] {}: ${{{:.100}}} in {} {}.", where, setting.is_secret ? secret_mask : name,
                    setting.name, problem);
    };
    const auto target = std::ranges::find(settings_, with_underscores(std::string{name}), &Setting::name);
    if (target == settings_.end())
      refuse(R"(is no setting's full name. --help lists all. Write \${ for the text itself)");
    if (resolving_.contains(&*target)) refuse("leads back to itself. Write the value out");
    resolve(*target);
    const State state = target->state();
    if (state.is_none() || target->is_list || target->is_secret)
      refuse("is null, a list or a secret. Write the value out");
    std::string text = state.is<std::string>() ? state.as<std::string>() : yaml_value(state);
    referred_bytes_ += text.size();
    if (referred_bytes_ > max_referred_bytes)
      refuse(fmt::format("brings in too much text. All references may stand for {} bytes", max_referred_bytes));
    return text;
  }

  const Settings& settings_;
  std::map<const Setting*, Waiting> waiting_;
  std::map<const Setting*, std::string> masked_;  ///< With the place that masks each.
  std::set<const Setting*> resolving_;
  std::size_t referred_bytes_ = 0;
};

}  // namespace fulmen::detail::config
