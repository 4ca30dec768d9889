#pragma once

#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

// Finds a hook that would change only its own copy of an argument. A hook may be a template or overloaded, so its
// signature cannot be read. It is tried with stand-ins that can and cannot be copied.

namespace fulmen::detail {

/// The name of a parameter in a list such as "run, module[, next]".
constexpr std::string_view parameter_at(std::string_view list, std::size_t place) {
  std::size_t first = 0;
  for (std::size_t i = 0; i < list.size() && place > 0; ++i) {
    if (list[i] != ' ') continue;
    first = i + 1;
    --place;
  }
  std::size_t end = first;
  while (end < list.size() && list[end] != ',' && list[end] != '[') ++end;
  return place > 0 ? "" : list.substr(first, end - first);
}

/// Whether a hook is given this argument in order to change it. An observer is a callback or policy, whose
/// arguments follow the run and the module.
template <class Hook>
constexpr bool is_for_changing(std::size_t place, bool observer) {
  if (observer && place < 2) return place == 1;
  const std::string_view name = parameter_at(Hook::parameters, observer ? place - 2 : place);
  const bool moves_batch =
      Hook::label.ends_with("_transfer") || Hook::label.ends_with("_to_device") || Hook::label == "convert_input";
  return name == "checkpoint" || name == "module" || name == "optimizer" || (name == "batch" && moves_batch);
}

// Stand-ins for a parameter whose type is written out. One that is taken by value accepts only the first.
template <class T>
struct Lends {
  operator T&() const;
};
template <class T>
struct OnlyLends {
  operator T&() const;
  operator T() = delete;
};

// Stand-ins for a parameter whose type is deduced. One that is taken by value accepts only the copyable one.
template <class T, bool copyable>
struct Derived : T {};
template <class T>
struct Derived<T, false> : T {
  Derived(const Derived&) = delete;
};

template <class Hook, class T, class Arg, class... Before, class... After>
constexpr bool copies(std::type_identity<std::tuple<Before...>> /*before*/,
                      std::type_identity<std::tuple<After...>> /*after*/) {
  using Call = typename Hook::template Following<T, Before...>;
  if constexpr (Call::template takes<Arg, After...>) {  // a plain reference would refuse a temporary
    if constexpr (Call::template takes_without_deducing<Arg&, After...>) {
      return Call::template takes<Lends<Arg>, After...> && !Call::template takes<OnlyLends<Arg>, After...>;
    } else if constexpr (!std::is_final_v<Arg>) {
      return Call::template takes<Derived<Arg, true>&, After...> &&
             !Call::template takes<Derived<Arg, false>&, After...>;
    }
  }
  return false;
}

template <class Arguments, std::size_t first, std::size_t... I>
constexpr auto slice(std::index_sequence<I...> /*length*/) {
  return std::type_identity<std::tuple<std::tuple_element_t<first + I, Arguments>...>>{};
}

template <class Hook, class T, class Arguments, bool observer, std::size_t count, std::size_t place>
constexpr bool loses_changes_at() {
  using Arg = std::remove_reference_t<std::tuple_element_t<place, Arguments>>;
  if constexpr (std::is_class_v<Arg> && !std::is_const_v<Arg> && is_for_changing<Hook>(place, observer)) {
    return copies<Hook, T, Arg>(slice<Arguments, 0>(std::make_index_sequence<place>{}),
                                slice<Arguments, place + 1>(std::make_index_sequence<count - place - 1>{}));
  } else {
    return false;
  }
}

/// Whether the hook, called with these leading arguments, takes by value one that it is meant to change.
template <class Hook, class T, class Arguments, bool observer, std::size_t... I>
constexpr bool loses_changes(std::index_sequence<I...> /*prefix*/) {
  return (loses_changes_at<Hook, T, Arguments, observer, sizeof...(I), I>() || ...);
}

}  // namespace fulmen::detail
