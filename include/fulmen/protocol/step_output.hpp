#pragma once

#include <concepts>
#include <optional>
#include <tuple>
#include <utility>

#include <fulmen/run/scalar_value.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen {

/// A loss that is a mean over `weight` things, such as tokens. An update takes the weighted mean of its batches.
struct StepOutput {
  at::Tensor loss;         ///< Of one element.
  ScalarValue weight = 1;  ///< At least 0. With 0 the batch adds nothing, whatever its loss.

  friend auto batch_members(StepOutput& output) { return std::tie(output.loss); }
};

/// What `Run::step` did.
struct StepResult {
  at::Tensor loss;       ///< Detached, and of the last optimizer that had one. Undefined if the batch was skipped.
  bool updated = false;  ///< Whether weights changed.
};

/// What a policy's `manual_step` gets when the step gave no closure.
struct NoClosure {
  at::Tensor operator()() const { return {}; }
};

namespace detail {

template <class T>
concept HasLoss = std::same_as<T, at::Tensor> || std::same_as<decltype(T::loss), at::Tensor>;

template <class T>
concept TrainingOutput = HasLoss<T> || (Specializes<T, std::optional> && HasLoss<typename T::value_type>);

/// The loss in a step's output, or null if it has none.
template <class Output>
at::Tensor* loss_of(Output& output) {
  if constexpr (Specializes<Output, std::optional>) {
    return output ? loss_of(*output) : nullptr;
  } else if constexpr (std::same_as<Output, at::Tensor>) {
    return output.defined() ? &output : nullptr;
  } else if constexpr (HasLoss<Output>) {
    return loss_of(output.loss);
  } else {
    return nullptr;
  }
}

double checked_weight(const ScalarValue& weight);

/// The weight of an output that has a loss.
template <class Output>
double weight_of(const Output& output) {
  if constexpr (Specializes<Output, std::optional>) {
    return weight_of(*output);
  } else if constexpr (requires { ScalarValue{output.weight}; }) {
    return checked_weight(output.weight);
  } else {
    return 1;
  }
}

void check_loss(const at::Tensor& loss);

/// Lets go of the autograd graph, so that keeping an output does not keep a step's activations.
template <class Output>
void detach_output(Output& output) {
  const auto detach = [](at::Tensor& tensor) {
    if (tensor.requires_grad()) tensor = tensor.detach();
  };
  for_each_tensor(output, detach);
  if (at::Tensor* loss = loss_of(output)) detach(*loss);
}

/// Whether an output is worth keeping for an `*_epoch_end` hook.
template <class Output>
bool is_present(const Output& output) {
  if constexpr (Specializes<Output, std::optional>) {
    return output.has_value();
  } else if constexpr (std::same_as<Output, at::Tensor>) {
    return output.defined();
  } else {
    return Something<Output>;
  }
}

template <class Output>
auto without_optional(Output output) {
  if constexpr (Specializes<Output, std::optional>) {
    return *std::move(output);
  } else {
    return output;
  }
}

/// The type in which an output is kept for an `*_epoch_end` hook.
template <class Output>
using Kept = decltype(without_optional(std::declval<Output>()));

}  // namespace detail
}  // namespace fulmen
