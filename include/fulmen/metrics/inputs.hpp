#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>

namespace fulmen::metrics {

/// How the values of the classes become one.
enum class Average : std::uint8_t {
  macro,     ///< Each class counts the same.
  micro,     ///< Each sample counts the same: counts are pooled before dividing.
  none,      ///< A value per class.
  weighted,  ///< Each class counts as often as it is the target.
};

}  // namespace fulmen::metrics

namespace fulmen::detail {

/// The label that `cross_entropy` skips unless told otherwise.
inline constexpr std::int64_t default_ignore_index = -100;

/// Casting would silently drop the imaginary parts.
void require_real(std::string_view metric, const at::Tensor& first, const at::Tensor& second);

/// A classifier's output and its targets, a row per sample.
struct Classified {
  at::Tensor predictions;  ///< `[rows, classes]` scores, `[rows]` binary scores, or `[rows]` labels
  at::Tensor targets;      ///< `[rows]`, int64

  [[nodiscard]] bool has_class_scores() const { return predictions.dim() == 2; }
  [[nodiscard]] bool is_binary() const;
};

Classified classified(std::string_view metric, const at::Tensor& predictions, const at::Tensor& targets);

/// The predicted class of each row, and which rows count.
struct Decisions {
  at::Tensor predicted;  ///< `[rows]`, int64
  at::Tensor counted;    ///< `[rows]`, bool: the target is not `ignore_index`
  at::Tensor invalid;    ///< `[rows]`, bool
  std::int64_t classes;
};

Decisions decide(std::string_view metric, const Classified& batch, std::int64_t ignore_index,
                 std::optional<Count> num_classes, std::optional<double> threshold);

}  // namespace fulmen::detail
