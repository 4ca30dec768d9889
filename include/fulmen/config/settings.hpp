#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>

#include <fulmen/base/named.hpp>
#include <fulmen/config/values.hpp>

namespace fulmen::detail::config {

/// A struct whose members are settings.
template <class T>
concept Section = std::is_class_v<T> && std::is_aggregate_v<T> && !List<T>;

/// Calls `visit(name, member)` for each member of a plain struct.
template <class S>
void for_each_member(S& section, const auto& visit) {
  using Plain = std::remove_const_t<S>;
  const auto one = [&]<class T>(std::string_view name, T& member) {
    if constexpr (!std::same_as<std::remove_const_t<T>, NamedOnly>) visit(name, member);
  };
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (one(boost::pfr::get_name<I, Plain>(), boost::pfr::get<I>(section)), ...);
  }(std::make_index_sequence<boost::pfr::tuple_size_v<Plain>>{});
}

/// One member, at any depth, without its type.
struct Setting {
  std::string name;  ///< With dots, as `trainer.max_epochs`.
  std::string kind;
  State initial;
  bool is_switch = false;
  bool is_list = false;
  bool is_optional = false;
  bool is_secret = false;
  std::function<State()> state;
  std::function<bool(const YAML::Node&, const Expand&)> assign;  ///< False if the node does not fit.
};

using Settings = std::vector<Setting>;

template <class T>
struct WithoutOptional : std::type_identity<T> {};
template <class T>
struct WithoutOptional<std::optional<T>> : std::type_identity<T> {};

template <class T>
constexpr bool holds_secrets() {
  if constexpr (List<T> || Specializes<T, std::optional>) {
    return holds_secrets<typename T::value_type>();
  } else {
    return std::same_as<T, Secret>;
  }
}

template <class T>
void list_settings(T& member, const std::string& name, Settings& settings) {
  if constexpr (Section<T>) {
    for_each_member(member, [&](std::string_view own, auto& inner) {
      list_settings(inner, fmt::format("{}{}{}", name, name.empty() ? "" : ".", own), settings);
    });
  } else {
    using Inner = WithoutOptional<T>::type;
    const auto assign = [&member](const YAML::Node& node, const Expand& expand) {
      std::size_t budget = max_values;
      auto value = read_value<T>(node, budget, expand);
      if (!value) return false;
      member = *std::move(value);
      return true;
    };
    settings.push_back({name, kind_of<T>(), recorded(state_of(member)), std::same_as<Inner, bool>, List<Inner>,
                        !std::same_as<Inner, T>, holds_secrets<T>(), [&member] { return state_of(member); }, assign});
  }
}

/// The letters to add, drop or change.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

inline std::string with_underscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

/// `where` tells the file and line, or that it was a flag.
inline const Setting& find_setting(const Settings& settings, const std::string& name, std::string_view where) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  if (found != settings.end()) return *found;
  const std::string given = without_passwords(name).substr(0, 100);
  const auto last_part = [](std::string_view whole) { return whole.substr(whole.rfind('.') + 1); };
  const auto distance = [&](std::string_view known) {  // the right name in the wrong section is near too
    return std::min(2 * edit_distance(given, known), (2 * edit_distance(last_part(given), last_part(known))) + 1);
  };
  std::vector<std::string_view> names;  // those of sections too
  for (const Setting& setting : settings) {
    for (std::string_view known = setting.name; !known.empty(); known = known.substr(0, known.rfind('.') + 1)) {
      if (known.ends_with('.')) known.remove_suffix(1);
      if (known != given) names.push_back(known);
    }
  }
  misconfigured("[parse_config] {}: there is no setting '{}'. Did you mean '{}'? --help lists all.", where, given,
                std::ranges::min(names, {}, distance));
}

inline void assign(const Setting& setting, const YAML::Node& value, std::string_view where, const Expand& expand = {}) {
  if (setting.assign(value, expand)) return;
  std::string got = value.IsScalar() ? fmt::format("'{:.60}'", without_passwords(value.Scalar())) : "nothing";
  if (value.IsScalar() && setting.is_secret) got = "other text";
  if (value.IsMap()) got = "a section";
  if (value.IsSequence())
    got = setting.is_list ? fmt::format("a list with something else in it, or over {} values", max_values) : "a list";
  misconfigured("[parse_config] {}: {} must be {}, got {}.", where, setting.name, setting.kind, got);
}

}  // namespace fulmen::detail::config
