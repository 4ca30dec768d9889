#pragma once

// A replay must know all that goes into a step and comes out, so batches and outputs are taken apart completely.

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include <fulmen/core/batch.hpp>
#include <fulmen/core/logging.hpp>

namespace fulmen::detail::capture {

/// Host values, in a form that can be compared.
using Signature = std::vector<std::int64_t>;

/// The tensors of a value, and everything else about it.
struct Parts {
  std::vector<at::Tensor*> tensors;
  Signature rest;

  template <class Plain>
  void note(Plain value) {
    if constexpr (std::is_floating_point_v<Plain>) {
      rest.push_back(std::bit_cast<std::int64_t>(static_cast<double>(value)));
    } else {
      rest.push_back(static_cast<std::int64_t>(value));
    }
  }

  void clear() {
    tensors.clear();
    rest.clear();
  }
};

inline at::Tensor* tensor_in(ScalarValue& value) {
  auto& tensor = Inside::parts(value).tensor;
  return tensor ? &*tensor : nullptr;
}

/// Whether these members leave no room in a `T` for another.
template <class T, class... Members>
constexpr bool are_all_members(std::tuple<Members&...>* /*members*/) {
  return (sizeof(Members) + ... + 0) + alignof(T) > sizeof(T);
}

template <class T, class Members>
concept FilledBy = are_all_members<T>(static_cast<Members*>(nullptr));

/// The members of a struct, or `Nothing` if some cannot be seen.
template <class T>
auto members_of(T& value) {
  if constexpr (requires { requires FilledBy<T, decltype(batch_members(value))>; }) {
    return batch_members(value);
  } else if constexpr (requires { requires FilledBy<T, decltype(std::tie(value.loss))>; }) {
    return std::tie(value.loss);
  } else if constexpr (requires { requires FilledBy<T, decltype(std::tie(value.loss, value.weight))>; }) {
    return std::tie(value.loss, value.weight);
  } else if constexpr (requires { requires FilledBy<T, decltype(std::tie(value.data))>; }) {
    return std::tie(value.data);
  } else if constexpr (requires { requires FilledBy<T, decltype(std::tie(value.data, value.target))>; }) {
    return std::tie(value.data, value.target);
  } else {
    return Nothing{};
  }
}

template <class T>
void take_apart(T& value, Parts& parts) {
  const auto take_all = [&](auto&... members) { (take_apart(members, parts), ...); };
  if constexpr (std::same_as<T, at::Tensor>) {
    parts.note(value.defined());
    if (value.defined()) parts.tensors.push_back(&value);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    parts.note(value);
  } else if constexpr (std::same_as<T, ScalarValue>) {
    if (at::Tensor* tensor = tensor_in(value)) return take_all(*tensor);
    parts.note(value.item());
  } else if constexpr (Specializes<T, std::optional>) {
    parts.note(value.has_value());
    if (value) take_all(*value);
  } else if constexpr (Specializes<T, std::variant>) {
    parts.note(value.index());
    std::visit(take_all, value);
  } else if constexpr (std::ranges::sized_range<T> && !HasBatchMembers<T>) {
    static_assert(!std::ranges::borrowed_range<T> && !Specializes<T, c10::ArrayRef>,
                  "fulmen: Captured keeps a copy of a batch and of what training_step returns, so they must own their "
                  "parts. Use std::vector or std::string in place of a span, an ArrayRef or a string_view.");
    parts.note(std::ranges::size(value));
    for (auto&& element : value) take_all(element);
  } else if constexpr (TupleLike<T>) {
    std::apply(take_all, value);
  } else if constexpr (Something<decltype(members_of(value))>) {
    std::apply(take_all, members_of(value));
  } else {
    static_assert(std::is_empty_v<T>,
                  "fulmen: Captured must see all of a batch and of what training_step returns. Use tensors, numbers "
                  "and standard containers, and list every member of a struct in its batch_members.");
  }
}

inline void take_apart(LogBuffer& calls, Parts& parts) {
  for (auto& [name, value, options] : calls) {
    auto all = std::tuple{options.add_dataloader_idx,
                          options.batch_size.value_or(-1) + 0,
                          options.logger,
                          options.on_epoch,
                          options.on_step,
                          options.prog_bar,
                          options.reduce_fx,
                          options.sync_dist};
    take_apart(name, parts);
    take_apart(value, parts);
    take_apart(all, parts);
  }
}

}  // namespace fulmen::detail::capture
