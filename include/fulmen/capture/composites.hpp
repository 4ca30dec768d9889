#pragma once

// A composite operation is taken apart above the recording key, so a recording holds only the operations that it calls.
// Most get at values through `item`, which is one of those. The few here go through a pointer, which leaves no trace.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

namespace fulmen::detail::capture {

inline bool always_uses_a_pointer(std::string_view name, std::string_view overload) {
  constexpr auto in_all_overloads = std::to_array<std::string_view>(
      {"aten::_pack_padded_sequence_backward", "aten::_pad_packed_sequence", "aten::_reshape_from_tensor",
       "aten::_rowwise_prune", "aten::_saturate_weight_to_fp16", "aten::choose_qparams_optimized", "aten::nanquantile",
       "aten::quantile"});
  constexpr auto recurrent =
      std::to_array<std::string_view>({"aten::gru", "aten::lstm", "aten::rnn_relu", "aten::rnn_tanh"});
  if (name == "aten::tensor_split") return overload == "tensor_indices_or_sections";
  if (name == "aten::ctc_loss") return overload == "Tensor";
  if (std::ranges::count(recurrent, name) > 0) return overload == "data";  // a packed sequence
  return std::ranges::count(in_all_overloads, name) > 0 || name.starts_with("aten::_sobol_engine_") ||
         name.starts_with("aten::fbgemm_");
}

/// Follows the calls of a step, composite or not, in order.
class CompositeWatch {
 public:
  /// Why the step cannot be replayed, if this call shows that.
  std::optional<std::string> objection_to(std::string_view name, std::string_view overload) {
    // On the CPU, when no backward can follow, it runs a loop of its own in place of this operation.
    if (std::exchange(pooling_, name == max_pool1d) && name != "aten::max_pool1d_with_indices") {
      return reason(max_pool1d);
    }
    return always_uses_a_pointer(name, overload) ? std::optional{reason(name)} : std::nullopt;
  }

 private:
  static constexpr std::string_view max_pool1d = "aten::max_pool1d";

  static std::string reason(std::string_view name) {
    return fmt::format("{} reads a tensor's values on the host", name);
  }

  bool pooling_ = false;
};

}  // namespace fulmen::detail::capture
