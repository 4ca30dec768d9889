#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <string>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/state.hpp>

namespace support {

/// Whether dtype, shape and every bit agree.
inline bool identical(const at::Tensor& a, const at::Tensor& b) {
  if (a.scalar_type() != b.scalar_type() || a.sizes() != b.sizes() || a.layout() != b.layout()) return false;
  if (a.is_sparse()) return identical(a._indices(), b._indices()) && identical(a._values(), b._values());
  const auto bytes = [](const at::Tensor& tensor) {
    const at::Tensor dense = tensor.resolve_conj().contiguous();
    const auto* first = static_cast<const char*>(dense.const_data_ptr());
    return std::string(first, first + dense.nbytes());
  };
  return bytes(a) == bytes(b);
}

inline bool identical(const fulmen::State& a, const fulmen::State& b) {
  return a.visit([&]<class T>(const T& value) {
    if (!b.is<T>()) return false;
    if constexpr (std::same_as<T, double>) {
      return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(b.as<double>());
    } else if constexpr (std::same_as<T, at::Tensor>) {
      return identical(value, b.as<at::Tensor>());
    } else if constexpr (std::same_as<T, fulmen::State::List>) {
      return std::ranges::equal(value, b.list(), [](const auto& x, const auto& y) { return identical(x, y); });
    } else if constexpr (std::same_as<T, fulmen::State::Dict>) {
      return std::ranges::equal(value, b.dict(), [](const auto& x, const auto& y) {
        return x.first == y.first && identical(x.second, y.second);
      });
    } else {
      return value == b.as<T>();
    }
  });
}

}  // namespace support
