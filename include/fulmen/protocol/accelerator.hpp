#pragma once

#include <concepts>
#include <string_view>

#include <c10/core/Device.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>

namespace fulmen {

/// Decides where tensors live.
template <class T>
concept Accelerator = requires(const T& accelerator, int local_rank) {
  { accelerator.device(local_rank) } -> std::same_as<c10::Device>;
};

/// How much of the hardware an accelerator uses.
struct AcceleratorOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count devices = 1;  ///< More than one needs a strategy that spreads the work.
};

namespace detail {

int checked_devices(std::string_view accelerator, const AcceleratorOptions& options);

}  // namespace detail
}  // namespace fulmen
