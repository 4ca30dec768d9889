#pragma once

#include <concepts>
#include <type_traits>

#include <c10/core/ScalarType.h>

namespace fulmen {

/// Decides number formats, and may take over backward, the optimizer step and clipping.
template <class T>
concept Precision = requires { std::integral_constant<c10::ScalarType, T::compute_type>{}; };

/// A policy's `precision`: the bits that it computes with, 32 unless it says otherwise.
template <Precision P>
inline constexpr int precision_v = 32;

template <Precision P>
  requires requires { P::precision; }
inline constexpr auto precision_v<P> = P::precision;

}  // namespace fulmen
