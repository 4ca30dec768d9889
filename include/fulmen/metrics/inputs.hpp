#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <fmt/ranges.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

// How the metrics read their predictions and targets.

namespace fulmen::detail {

/// Casting would silently drop the imaginary parts.
inline void require_real(std::string_view metric, const at::Tensor& first, const at::Tensor& second) {
  if (!first.is_complex() && !second.is_complex()) return;
  misconfigured("[{}] takes real tensors. Pass abs(), or torch::view_as_real.", metric);
}

/// A classifier's output and its targets, a row per sample.
struct Classified {
  at::Tensor predictions;  ///< `[rows, classes]` scores, `[rows]` binary scores, or `[rows]` labels
  at::Tensor targets;      ///< `[rows]`, int64

  [[nodiscard]] bool has_class_scores() const { return predictions.dim() == 2; }
  [[nodiscard]] bool is_binary() const {
    return !has_class_scores() && (predictions.is_floating_point() || predictions.scalar_type() == at::kBool);
  }
};

/// Checks the shapes, and flattens both tensors to a row per sample.
inline Classified classified(std::string_view metric, const at::Tensor& predictions, const at::Tensor& targets) {
  require_real(metric, predictions, targets);
  at::Tensor flat_targets = targets.detach().flatten();
  const bool one_more_dimension = targets.dim() >= 1 && predictions.dim() == targets.dim() + 1 &&
                                  predictions.size(0) == targets.size(0) &&
                                  predictions.sizes().slice(2) == targets.sizes().slice(1);
  if (predictions.sizes() == targets.sizes() || (one_more_dimension && predictions.size(1) == 1)) {
    if (targets.is_floating_point()) {  // the binary losses want floating targets; a soft one is no label
      flat_targets = flat_targets.masked_fill(flat_targets.ne(flat_targets.trunc()), -1);
    }
    return {.predictions = predictions.detach().flatten(), .targets = flat_targets.to(at::kLong)};
  }
  if (!one_more_dimension || !predictions.is_floating_point() || targets.is_floating_point()) {
    misconfigured(
        "[{}] predictions must be floating scores [N, classes, ...] for integer targets [N, ...], or have the "
        "targets' shape; got {} {} and {} {}.",
        metric, c10::toString(predictions.scalar_type()), predictions.sizes().vec(),
        c10::toString(targets.scalar_type()), targets.sizes().vec());
  }
  return {.predictions = predictions.detach().movedim(1, -1).flatten(0, -2), .targets = flat_targets.to(at::kLong)};
}

/// The predicted class of each row, and which rows count.
struct Decisions {
  at::Tensor predicted;  ///< `[rows]`, int64
  at::Tensor counted;    ///< `[rows]`, bool: the target is not `ignore_index`
  at::Tensor invalid;    ///< `[rows]`, bool
  std::int64_t classes;
};

inline Decisions decide(std::string_view metric, const Classified& batch, std::int64_t ignore_index,
                        std::optional<Count> num_classes, std::optional<double> threshold) {
  const auto& [predictions, targets] = batch;
  const bool has_labels = !batch.has_class_scores() && !batch.is_binary();
  if (has_labels && num_classes.value_or(0) < 2) {
    misconfigured("[{}] the predictions are labels, so num_classes must be given and be at least 2.", metric);
  }
  std::int64_t classes = batch.has_class_scores() ? predictions.size(1) : 2;
  if (has_labels) classes = num_classes.value_or(0);
  if (num_classes.value_or(classes) != classes) {
    misconfigured("[{}] num_classes is {}, but the predictions are for {} classes.", metric, num_classes.value_or(0),
                  classes);
  }
  at::Tensor predicted;
  at::Tensor invalid = is_no_class(targets, classes);
  if (batch.has_class_scores()) {
    predicted = predictions.argmax(1);
  } else if (has_labels) {
    predicted = predictions.to(at::kLong);
    invalid.logical_or_(is_no_class(predicted, classes));
  } else {
    predicted = predictions.gt(threshold.value_or(0.5)).to(at::kLong);
    if (!threshold) invalid.logical_or_(predictions.lt(0)).logical_or_(predictions.gt(1));
  }
  const at::Tensor counted = targets.ne(ignore_index);
  return {.predicted = predicted, .counted = counted, .invalid = invalid.logical_and_(counted), .classes = classes};
}

}  // namespace fulmen::detail
