#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/policies/ipu/runtime.hpp>
#include <fulmen/tensor/batch.hpp>

// Between users' batches and outputs and the flat lists that a device takes and returns.

namespace fulmen::detail::ipu {

/// Whether splitting and joining reach all of a `T`. Anything else would silently keep one micro-batch's value.
template <class Qualified>
constexpr bool only_tensors() {
  using T = std::remove_cvref_t<Qualified>;
  if constexpr (std::same_as<T, at::Tensor> || !Something<T> || Specializes<T, torch::data::Example>) {
    return true;
  } else if constexpr (HasBatchMembers<T>) {
    return only_tensors<decltype(batch_members(std::declval<T&>()))>();
  } else if constexpr (requires { typename T::mapped_type; }) {
    return only_tensors<typename T::mapped_type>();
  } else if constexpr (Specializes<T, std::optional> || MutableContainer<T>) {
    return only_tensors<typename T::value_type>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (only_tensors<std::tuple_element_t<I, T>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>{});
  } else {
    return false;
  }
}

/// The types and shapes, as errors print them.
std::string signature_of(const Tensors& tensors);

std::int64_t bytes_of(const Tensors& tensors);

}  // namespace fulmen::detail::ipu
