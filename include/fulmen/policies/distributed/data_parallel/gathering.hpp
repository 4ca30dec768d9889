#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>

#include <fulmen/protocol/step_output.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/batch.hpp>

// Splits a batch among replicas, and joins their outputs and what they log.

namespace fulmen::detail {

using LogBuffer = std::vector<LogCall>;

/// The mean of a vector's elements under these weights, which keeps its gradient.
at::Tensor weighted_mean(const at::Tensor& values, std::span<const double> weights);

/// Logs what the replicas have buffered, as if one module had seen the whole batch. Each replica's n-th call of a name
/// joins the others' n-th.
void merge_logs(RunContext& run, std::span<LogBuffer> buffers, std::span<const std::int64_t> rows);

/// The rows of each part: as equal as can be, and none empty unless the batch is.
template <class Batch>
std::vector<std::int64_t> rows_per_replica(const Batch& batch, std::int64_t replicas) {
  const auto rows = batch_size(batch);
  if (!rows) {
    misconfigured(
        "[DataParallel] the batch holds no tensor with rows to split. If its type is your own, give it a "
        "batch_members function.");
  }
  for_each_tensor(batch, [&](const at::Tensor& tensor) {
    if (tensor.dim() == 0 || tensor.size(0) == *rows) return;
    misconfigured(
        "[DataParallel] a batch is split along dimension 0, so its tensors must have equally many rows, got "
        "{} and {}.",
        *rows, tensor.size(0));
  });
  const std::int64_t parts = std::clamp<std::int64_t>(*rows, 1, replicas);
  std::vector<std::int64_t> sizes(static_cast<std::size_t>(parts), *rows / parts);
  std::fill_n(sizes.begin(), *rows % parts, (*rows / parts) + 1);
  return sizes;
}

/// Calls `visitor` with each tensor of a step's output, also with the loss of a struct that has no `batch_members`.
template <class Output, class Visitor>
void for_each_output_tensor(Output& output, Visitor visitor) {
  at::Tensor* unseen = loss_of(output);
  for_each_tensor(output, [&](at::Tensor& tensor) {
    if (&tensor == unseen) unseen = nullptr;
    visitor(tensor);
  });
  if (unseen != nullptr) visitor(*unseen);
}

/// Joins the outputs of one step, and remembers what it takes to reduce them.
class Gathering {
 public:
  /// Tensors are joined along dimension 0, so single values become vectors. Weights add up. Replicas that skipped their
  /// part are left out, and whatever is no tensor comes from the first of the rest.
  template <class Output>
  Output gather(std::vector<Output> outputs, std::span<const std::int64_t> rows, c10::Device device) {
    weights_.clear();
    single_.clear();
    std::vector<std::vector<at::Tensor>> parts;
    Output* first = nullptr;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const double weight = weight_of_part(outputs[i], rows[i]);
      if (weight == 0) continue;
      if (first == nullptr) first = &outputs[i];
      weights_.push_back(weight);
      parts.emplace_back();
      for_each_output_tensor(outputs[i], [&](const at::Tensor& tensor) { parts.back().push_back(tensor.to(device)); });
    }
    if (first == nullptr) return std::move(outputs.front());

    const std::vector<at::Tensor> joined = concatenate_batches(parts);
    for_each_output_tensor(*first, [&](at::Tensor& tensor) {
      single_.push_back(tensor.dim() == 0);
      tensor = joined[single_.size() - 1];
    });
    set_weight(*first, std::accumulate(weights_.begin(), weights_.end(), 0.0));
    return std::move(*first);
  }

  /// Makes each vector of single values a single value again: their mean, by the replicas' weights or else their rows.
  template <class Output>
  Output reduce(Output output) const {
    std::size_t index = 0;
    for_each_output_tensor(output, [&](at::Tensor& tensor) {
      if (index < single_.size() && single_[index] && tensor.dim() > 0) tensor = weighted_mean(tensor, weights_);
      ++index;
    });
    return output;
  }

 private:
  template <class Output>
  static constexpr bool states_weight = requires(Kept<Output> kept) { kept.loss, ScalarValue{kept.weight}; };

  template <class Output>
  static double weight_of_part(Output& output, std::int64_t rows) {
    if (!is_present(output) || (HasLoss<Kept<Output>> && loss_of(output) == nullptr)) return 0;
    if constexpr (states_weight<Output>) {
      return weight_of(output);
    } else {
      return static_cast<double>(std::max<std::int64_t>(rows, 1));
    }
  }

  template <class Output>
  static void set_weight([[maybe_unused]] Output& output, [[maybe_unused]] double weight) {
    if constexpr (Specializes<Output, std::optional>) {
      set_weight(*output, weight);
    } else if constexpr (states_weight<Output>) {
      if constexpr (std::is_same_v<decltype(output.weight), at::Tensor>) {
        output.weight = at::scalar_tensor(weight, at::kDouble);
      } else {
        output.weight = static_cast<decltype(output.weight)>(weight);
      }
    }
  }

  std::vector<double> weights_;
  std::vector<bool> single_;
};

}  // namespace fulmen::detail
