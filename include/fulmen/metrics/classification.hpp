#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::detail {

/// The label that `cross_entropy` skips unless told otherwise.
inline constexpr std::int64_t default_ignore_index = -100;

}  // namespace fulmen::detail

namespace fulmen::metrics {

/// How the values of the classes become one.
enum class Average : std::uint8_t {
  macro,     ///< Each class counts the same.
  micro,     ///< Each sample counts the same: counts are pooled before dividing.
  none,      ///< A value per class.
  weighted,  ///< Each class counts as often as it is the target.
};

/// Options of `accuracy`.
struct AccuracyOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
  std::optional<double> threshold{};  ///< A binary score above it is class 1. Unset: 0.5, on probabilities.
  Count top_k = 1;                    ///< A sample is right if its target is among this many best scores.
};

/// The share of samples that are classified correctly.
Metric accuracy(const at::Tensor& predictions, const at::Tensor& targets, const AccuracyOptions& options = {});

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

/// Of the samples predicted as a class, the share that belong to it.
Metric precision(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// Of the samples of a class, the share that are predicted as it. Its macro average is the balanced accuracy.
Metric recall(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// The harmonic mean of a class's precision and recall.
Metric f1_score(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options = {});

/// Counts of samples by target and prediction. Each target has a row, and each predicted class a column.
Metric confusion_matrix(const at::Tensor& predictions, const at::Tensor& targets,
                        const ConfusionMatrixOptions& options = {});

/// Options of `auroc`.
struct AurocOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Average average = Average::macro;                   ///< Over the classes, each against the rest. There is no `micro`.
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
};

/// The exact area under the ROC curve, from logits or probabilities. It keeps every score until it is computed.
Metric auroc(const at::Tensor& scores, const at::Tensor& targets, const AurocOptions& options = {});

/// Options of `perplexity`.
struct PerplexityOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count ignore_index = detail::default_ignore_index;  ///< Tokens with this target do not count.
};

/// The exponential of the mean cross-entropy per token. Logits are `[..., vocabulary]`, and targets `[...]`.
Metric perplexity(const at::Tensor& logits, const at::Tensor& targets, const PerplexityOptions& options = {});

}  // namespace fulmen::metrics
