#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/state.hpp>

// Batches whose structure matters: two side by side, and one that is saved and made anew.

namespace fulmen::detail {

template <class T>
concept Keyed = requires { typename T::mapped_type; };

/// References to the members of a struct, a tuple or an array.
template <class T>
auto members_of(T& part) {
  if constexpr (HasBatchMembers<T>) {
    return batch_members(part);
  } else if constexpr (Specializes<T, torch::data::Example> && requires { part.target; }) {
    return std::tie(part.data, part.target);
  } else if constexpr (Specializes<T, torch::data::Example>) {
    return std::tie(part.data);
  } else {
    return std::apply([](auto&... members) { return std::tie(members...); }, part);
  }
}

template <class T>
concept HasMembers = HasBatchMembers<T> || Specializes<T, torch::data::Example> || TupleLike<T>;

/// Calls `visit` with the tensors at each place of two batches. False if only one of them has some place.
template <class T>
bool for_each_pair(const T& first, const T& second, const auto& visit) {
  if constexpr (std::same_as<T, at::Tensor>) {
    if (first.defined() && second.defined()) visit(first, second);
    return first.defined() == second.defined();
  } else if constexpr (HasMembers<T>) {
    const auto left = members_of(const_cast<T&>(first));
    const auto right = members_of(const_cast<T&>(second));
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return (for_each_pair(std::get<i>(left), std::get<i>(right), visit) && ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(left)>>{});
  } else if constexpr (Specializes<T, std::optional>) {
    return first && second ? for_each_pair(*first, *second, visit) : !first && !second;
  } else if constexpr (Specializes<T, std::variant>) {
    const auto both = [&]<class Held>(const Held& held) { return for_each_pair(held, std::get<Held>(second), visit); };
    return first.index() == second.index() && std::visit(both, first);
  } else if constexpr (Keyed<T>) {
    return first.size() == second.size() && std::ranges::all_of(first, [&](const auto& entry) {
             return second.contains(entry.first) && for_each_pair(entry.second, second.at(entry.first), visit);
           });
  } else if constexpr (MutableContainer<T>) {
    return std::ranges::equal(first, second, [&](const auto& a, const auto& b) { return for_each_pair(a, b, visit); });
  } else {
    return true;
  }
}

template <class... Members>
constexpr std::size_t size_of_all(std::type_identity<std::tuple<Members...>> /*tied*/) {
  return (sizeof(Members) + ... + 0);
}

/// Whether a struct's `batch_members` names all of it.
template <class T>
constexpr bool lists_all_members() {
  if constexpr (HasBatchMembers<T>) {
    return sizeof(T) < size_of_all(std::type_identity<decltype(members_of(std::declval<T&>()))>{}) + alignof(T);
  } else {
    return true;
  }
}

/// A part that a `State` holds as it is.
template <class T>
concept StateLeaf = std::is_arithmetic_v<T> || std::same_as<T, std::string> || std::same_as<T, State>;

/// Whether `save_batch` and `load_batch` bring all of a `T` back, be it a batch or a step's output.
template <class T>
constexpr bool is_savable() {
  const auto all_of = []<template <class...> class List, class... Parts>(std::type_identity<List<Parts...>>) {
    return (is_savable<std::remove_cvref_t<Parts>>() && ...);
  };
  if constexpr (!std::is_default_constructible_v<T>) {  // NOLINT(bugprone-branch-clone)
    return false;
  } else if constexpr (std::same_as<T, at::Tensor> || StateLeaf<T>) {
    return true;
  } else if constexpr (HasMembers<T>) {
    return lists_all_members<T>() && all_of(std::type_identity<decltype(members_of(std::declval<T&>()))>{});
  } else if constexpr (Specializes<T, std::optional> || Specializes<T, std::variant>) {
    return all_of(std::type_identity<T>{});
  } else if constexpr (Keyed<T>) {
    return StateLeaf<typename T::key_type> && is_savable<typename T::mapped_type>();
  } else if constexpr (MutableContainer<T> && requires(T& list) { list.emplace_back(); }) {
    return is_savable<typename T::value_type>();
  } else {
    return false;
  }
}

/// A batch as a state. With `rows_only` it must hold nothing but tensors.
template <bool rows_only, class T>
State save_batch(const T& part) {
  State::List list;
  if constexpr (std::same_as<T, at::Tensor> || (StateLeaf<T> && !rows_only)) {
    return part;
  } else if constexpr (HasMembers<T>) {
    static_assert(lists_all_members<T>(),
                  "fulmen: a ReplayBuffer keeps rows of tensors, and this struct has a member that batch_members "
                  "leaves out. Make it a tensor, and list it.");
    std::apply([&](const auto&... each) { (list.push_back(save_batch<rows_only>(each)), ...); },
               members_of(const_cast<T&>(part)));
  } else if constexpr (Specializes<T, std::optional>) {
    if (part) list.push_back(save_batch<rows_only>(*part));
  } else if constexpr (Specializes<T, std::variant>) {
    list.emplace_back(part.index());
    std::visit([&](const auto& held) { list.push_back(save_batch<rows_only>(held)); }, part);
  } else if constexpr (Keyed<T>) {
    for (const auto& [key, value] : part) list.emplace_back(State::List{State(key), save_batch<rows_only>(value)});
  } else {
    static_assert(MutableContainer<T>,
                  "fulmen: a ReplayBuffer keeps rows of tensors, and this batch has a part that is no tensor. Make it "
                  "one, or give your struct `friend auto batch_members(Mine& b) { return std::tie(b.x, b.y); }`.");
    if constexpr (MutableContainer<T>) {
      for (const auto& element : part) list.push_back(save_batch<rows_only>(element));
    }
  }
  return list;
}

/// Fills a default batch from what `save_batch` gave.
template <class T>
void load_batch(T& part, const State& state) {
  if constexpr (std::same_as<T, at::Tensor>) {
    part = state.is_none() ? at::Tensor{} : state.as<at::Tensor>();
  } else if constexpr (StateLeaf<T>) {
    part = state.as<T>();
  } else if constexpr (HasMembers<T>) {
    std::size_t next = 0;
    std::apply([&](auto&... each) { (load_batch(each, saved_element(state, next++)), ...); }, members_of(part));
    if (next != state.list().size()) throw StateError{"the saved batch has more members than this one"};
  } else if constexpr (Specializes<T, std::optional>) {
    if (!state.list().empty()) load_batch(part.emplace(), state.list().front());
  } else if constexpr (Specializes<T, std::variant>) {
    const auto index = saved_element(state, 0).as<std::size_t>();
    const bool found = [&]<std::size_t... i>(std::index_sequence<i...>) {
      return ((i == index && (load_batch(part.template emplace<i>(), saved_element(state, 1)), true)) || ...);
    }(std::make_index_sequence<std::variant_size_v<T>>{});
    if (!found) throw StateError{"the saved batch holds an alternative that this variant lacks"};
  } else if constexpr (Keyed<T>) {
    for (const State& entry : state.list()) {
      load_batch(part[saved_element(entry, 0).as<typename T::key_type>()], saved_element(entry, 1));
    }
  } else if constexpr (MutableContainer<T>) {
    part.clear();
    for (const State& element : state.list()) load_batch(part.emplace_back(), element);
  }
}

}  // namespace fulmen::detail
