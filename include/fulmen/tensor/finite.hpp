#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// Whether a tensor's numbers fill one block of the host's memory, in any order.
bool is_host_block(const at::Tensor& tensor);

/// Whether the tensor holds neither NaN nor infinity. On a GPU the host waits for the answer.
bool is_finite(const at::Tensor& tensor);

/// Whether the squares are finite too. An infinite square would stay in Adam's state, and make all later updates 0.
bool is_usable_gradient(const at::Tensor& gradient);

/// How many of a tensor's numbers are NaN or infinite. A mask holds minus infinity by design, so that can be let pass.
std::int64_t count_non_finite(const at::Tensor& tensor, bool allows_minus_infinity = false);

/// Whether a weight of unknown history holds NaN or, if it is trained or has the name of a layer's, infinity.
/// Masks and bounds hold infinity by design.
bool looks_ruined(const at::Tensor& weight, std::string_view name = {});

}  // namespace fulmen::detail
