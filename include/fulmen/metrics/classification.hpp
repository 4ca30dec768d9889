#pragma once

#include <optional>

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// Options of `precision`, `recall` and `f1_score`.
struct ClassificationOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Average average = Average::macro;                   ///< Not used for binary scores, which give the value of class 1.
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
  std::optional<Count> num_classes{};                 ///< Needed only when the predictions are labels.
  std::optional<double> threshold{};  ///< A binary score above it is class 1. Unset: 0.5, on probabilities.
};

/// Options of `confusion_matrix`.
struct ConfusionMatrixOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
  std::optional<Count> num_classes{};                 ///< Needed only when the predictions are labels.
  std::optional<double> threshold{};  ///< A binary score above it is class 1. Unset: 0.5, on probabilities.
};

}  // namespace fulmen::metrics

namespace fulmen::metrics {

/// Of the samples predicted as a class, the share that belong to it.
Metric precision(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// Of the samples of a class, the share that are predicted as it. Its macro average is the balanced accuracy.
Metric recall(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// The harmonic mean of a class's precision and recall.
Metric f1_score(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// Counts of samples, with a row per target and a column per predicted class.
Metric confusion_matrix(const at::Tensor& predictions, const at::Tensor& targets,
                        const ConfusionMatrixOptions& options = {});

}  // namespace fulmen::metrics
