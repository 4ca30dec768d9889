#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/ranges.h>
#include <magic_enum/magic_enum.hpp>
#include <yaml-cpp/yaml.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/run/limit.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/tensor/state.hpp>

// The types that a setting can have: what each is called, how it is read from YAML, and how it is kept.

namespace fulmen::detail::config {

/// The most values that one setting may have.
inline constexpr std::size_t max_values = 100'000;

template <class T>
concept Text = std::same_as<T, std::string> || std::same_as<T, std::filesystem::path>;
template <class T>
concept Duration = Specializes<T, std::chrono::duration>;
template <class T>
concept Array = std::same_as<T, std::array<typename T::value_type, std::tuple_size<T>::value>>;
template <class T>
concept List = Specializes<T, std::vector> || Array<T>;

/// What a value must be, for help and errors.
template <class T>
std::string kind_of() {
  if constexpr (std::same_as<T, bool>) {
    return "true or false";
  } else if constexpr (std::same_as<T, char>) {
    return "one character";
  } else if constexpr (std::integral<T> && sizeof(T) < 8) {
    return fmt::format("a whole number from {} to {}", +std::numeric_limits<T>::min(), +std::numeric_limits<T>::max());
  } else if constexpr (std::integral<T> || std::same_as<T, Count>) {
    return std::is_unsigned_v<T> ? "a whole number from 0" : "a whole number";
  } else if constexpr (std::floating_point<T>) {
    return "a number";
  } else if constexpr (Duration<T>) {
    return "a number of seconds";
  } else if constexpr (std::same_as<T, Limit>) {
    return "a count, or a fraction with a point";
  } else if constexpr (Text<T>) {
    return "text";
  } else if constexpr (std::same_as<T, Secret>) {
    return "secret text";
  } else if constexpr (std::is_enum_v<T>) {
    return fmt::format("one of {}", fmt::join(magic_enum::enum_names<T>(), ", "));
  } else if constexpr (Specializes<T, std::optional>) {
    return fmt::format("{}, or null", kind_of<typename T::value_type>());
  } else if constexpr (Array<T>) {
    return fmt::format("a list of {}, each {}", std::tuple_size_v<T>, kind_of<typename T::value_type>());
  } else if constexpr (List<T>) {
    return fmt::format("a list, each {}", kind_of<typename T::value_type>());
  } else {
    static_assert(
        sizeof(T) == 0,
        "fulmen: a config's members must be bools, numbers, strings, paths, enums, durations, Count, Limit or Secret, "
        "an optional, vector or array of these, or plain structs. Keep the others outside it.");
  }
}

/// yaml-cpp's own conversion follows the global locale, and reads 010 as 8.
template <class Number>
std::optional<Number> number_in(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  if (text == ".inf" || text == "-.inf" || text == ".nan") std::erase(text, '.');
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional{value} : std::nullopt;
}

/// Also 1e5 and 100.0, as far as a double is exact. 100.000 is left out, since some mean a hundred thousand by it.
template <std::integral Whole>
std::optional<Whole> whole_number_in(const std::string& text) {
  if (!text.ends_with(".0") && text.find_first_of("eE") == std::string::npos) return number_in<Whole>(text);
  const double value = number_in<double>(text).value_or(NAN);
  return std::abs(value) < 0x1p53 && value == std::trunc(value) ? number_in<Whole>(fmt::format("{:.0f}", value))
                                                                : std::nullopt;
}

template <class T>
std::optional<T> read_scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if constexpr (std::same_as<T, bool>) {
    bool value = false;
    return YAML::convert<bool>::decode(node, value) ? std::optional{value} : std::nullopt;
  } else if constexpr (std::same_as<T, char>) {
    return text.size() == 1 ? std::optional{text.front()} : std::nullopt;
  } else if constexpr (std::integral<T>) {
    return whole_number_in<T>(text);
  } else if constexpr (std::floating_point<T>) {
    return number_in<T>(text);
  } else if constexpr (std::same_as<T, Count>) {
    return text == "unlimited" ? unlimited : whole_number_in<std::int64_t>(text);
  } else if constexpr (std::same_as<T, Limit>) {
    const auto count = read_scalar<Count>(node);
    const bool is_floating = text.find_first_of(".eE") != std::string::npos || node.Tag() == "tag:yaml.org,2002:float";
    if (count && (*count > 1 || !is_floating)) return Limit{*count};  // 1.0 is all batches, and 1e3 a thousand
    return number_in<double>(text);
  } else if constexpr (Duration<T>) {
    using Seconds = std::chrono::duration<double>;
    const Seconds seconds{number_in<double>(text).value_or(NAN)};
    if (std::isnan(seconds.count()) || seconds <= Seconds{T::min()} || seconds >= Seconds{T::max()})
      return std::nullopt;
    if constexpr (std::floating_point<typename T::rep>) {
      return std::chrono::duration_cast<T>(seconds);
    } else {
      const T whole = std::chrono::round<T>(seconds);
      return Seconds{whole} == seconds ? std::optional{whole} : std::nullopt;
    }
  } else if constexpr (std::is_enum_v<T>) {
    return magic_enum::enum_cast<T>(text, magic_enum::case_insensitive);
  } else {
    return T{text};
  }
}

/// Replaces the `${name}` references in a text. Without such a function, `${` is ordinary text.
using Expand = std::function<std::string(std::string_view)>;

/// Nothing if the node holds no `T`, or more than `budget` values.
template <class T>
std::optional<T> read_value(const YAML::Node& node, std::size_t& budget, const Expand& expand) {
  if (budget == 0) return std::nullopt;
  --budget;
  if constexpr (Specializes<T, std::optional>) {
    if (node.IsNull()) return std::optional<T>{std::in_place};
    auto value = read_value<typename T::value_type>(node, budget, expand);
    return value ? std::optional<T>{std::in_place, std::move(value)} : std::nullopt;
  } else if constexpr (List<T>) {
    if (!node.IsSequence()) return std::nullopt;
    std::vector<typename T::value_type> values;
    for (const YAML::Node& element : node) {
      auto value = read_value<typename T::value_type>(element, budget, expand);
      if (!value) return std::nullopt;
      values.push_back(*std::move(value));
    }
    if constexpr (Array<T>) {
      if (values.size() != std::tuple_size_v<T>) return std::nullopt;
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return T{values[I]...};
      }(std::make_index_sequence<std::tuple_size_v<T>>{});
    } else {
      return values;
    }
  } else {
    if (!node.IsScalar()) return std::nullopt;
    return read_scalar<T>(expand ? YAML::Node{expand(node.Scalar())} : node);
  }
}

/// A setting's value as a `State`.
template <class T>
State state_of(const T& value) {
  if constexpr (Specializes<T, std::optional>) {
    return value ? state_of(*value) : State{};
  } else if constexpr (List<T>) {
    State::List values;
    for (const typename T::value_type& element : value) values.push_back(state_of(element));
    return values;
  } else if constexpr (std::same_as<T, char> || Text<T>) {
    return std::string{value};
  } else if constexpr (std::same_as<T, Secret>) {
    return value;
  } else if constexpr (std::unsigned_integral<T> && sizeof(T) == 8) {
    return std::in_range<std::int64_t>(value) ? State(value) : State(fmt::to_string(value));
  } else if constexpr (std::same_as<T, float>) {
    return number_in<double>(fmt::to_string(value));  // 0.1 stays 0.1
  } else if constexpr (std::same_as<T, Count>) {
    return std::int64_t{value};
  } else if constexpr (std::same_as<T, Limit>) {
    return value.count() ? State(value.count()) : State(value.fraction());
  } else if constexpr (Duration<T>) {
    return std::chrono::duration<double>{value}.count();
  } else if constexpr (std::is_enum_v<T>) {
    return magic_enum::enum_name(value);
  } else {
    return State(value);
  }
}

}  // namespace fulmen::detail::config
