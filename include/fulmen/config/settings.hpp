#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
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
  std::string kind;  ///< What a value must be, for help and errors.
  State initial;
  bool is_switch = false;
  bool is_list = false;
  bool is_optional = false;
  bool is_secret = false;
  std::function<State()> state;
  std::function<bool(const YAML::Node&, const Expand&)> assign;  ///< False if the node does not fit.
};

using Settings = std::vector<Setting>;

/// A setting's value as it is printed and saved: without passwords, and with no `${` that would be read as a reference.
State recorded(const State& value);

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

/// How many letters must be added, dropped or changed.
std::size_t edit_distance(std::string_view from, std::string_view to);

std::string with_underscores(std::string name);

/// `where` tells the file and line, or that it was a flag.
const Setting& find_setting(const Settings& settings, const std::string& name, std::string_view where);

void assign(const Setting& setting, const YAML::Node& value, std::string_view where, const Expand& expand = {});

}  // namespace fulmen::detail::config
