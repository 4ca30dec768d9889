#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/policies/ipu/combined_loader.hpp>
#include <fulmen/policies/ipu/models.hpp>
#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/protocol/step_output.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/batch.hpp>

// A module's step as the program of a stage model.

namespace fulmen::detail::ipu {

/// Whether splitting and joining reach all of a `T`. Anything else would silently keep one micro-batch's value.
template <class Qualified>
constexpr bool only_tensors() {
  using T = std::remove_cvref_t<Qualified>;
  if constexpr (std::same_as<T, at::Tensor> || !Something<T> || Specializes<T, torch::data::Example>) {
    return true;
  } else if constexpr (HasBatchMembers<T>) {
    return only_tensors<decltype(batch_members(std::declval<T&>()))>();
  } else if constexpr (requires { typename T::mapped_type; }) {
    return only_tensors<typename T::mapped_type>();
  } else if constexpr (Specializes<T, std::optional> || MutableContainer<T>) {
    return only_tensors<typename T::value_type>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (only_tensors<std::tuple_element_t<I, T>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>{});
  } else {
    return false;
  }
}

/// A training output may also be a struct that holds nothing but its loss.
template <class Output>
constexpr bool returnable =
    only_tensors<Output>() || (TrainingOutput<Output> && sizeof(Kept<Output>) == sizeof(at::Tensor));

/// Runs `step` on the micro-batches of `batch`, and gives the device's outputs the structure of the step's.
template <bool training, class Model, class Batch, class Step>
auto call_device(Model& model, Call& call, const Batch& batch, Step step, auto update) {
  using Output = decltype(step(std::declval<Batch&>()));
  static_assert(
      only_tensors<Batch>() && returnable<Output>,
      "fulmen: an IPU takes and returns only tensors. Make the batch and the step's output tensors, or tuples "
      "or containers of them; a struct of yours needs a batch_members function.");
  std::optional<Output> last;
  const auto forward = [&](const Tensors& inputs) {
    Batch part = with_tensors(batch, inputs);
    Tensors outputs = tensors_of(last.emplace(step(part)));
    if constexpr (training) {
      const at::Tensor* loss = loss_of(*last);
      if (loss == nullptr) misconfigured("[training_step] an IPU cannot skip a micro-batch. Always return a loss.");
      if (weight_of(*last) != 1)
        misconfigured("[training_step] an IPU weighs all micro-batches alike. Return no weight.");
      check_loss(*loss);
      outputs.insert(outputs.begin(), *loss);
    }
    return outputs;
  };
  call.inputs = tensors_of(batch);
  const Tensors outputs = model.run(call, forward, update);
  Output output = with_tensors(*std::move(last), outputs, training ? 1 : 0);
  if constexpr (training) *loss_of(output) = outputs[0];
  return output;
}

/// One evaluation call or, for the rows that do not fill one, a call for each micro-batch on a single input group.
template <class Models, class Batch, class Step>
auto evaluate(RunContext& run, Models& models, const std::optional<Tail>& tail, const Batch& batch, Step step) {
  const auto infer = [&](const Batch& rows, std::int64_t tail_rows) {
    auto& model = models.attach({run.stage(), run.dataloader_idx(), tail_rows});
    // Negative, so that it shares no random numbers with a training call.
    Call call{.index = -1 - run.batch_idx() - (tail_rows > 0 ? model.usage().calls << 32 : 0)};
    return call_device<false>(model, call, rows, step, [] {});
  };
  if (!tail) return infer(batch, 0);

  std::vector<decltype(infer(batch, 0))> outputs;
  for (std::int64_t i = 0; i < tail->micro_batches; ++i) {
    const std::int64_t first = i * tail->rows_of_each;
    const std::int64_t end = i + 1 == tail->micro_batches ? tail->rows : first + tail->rows_of_each;
    const auto part = [&](const at::Tensor& t) {  // in proportion, for a tensor with several entries to a row
      return t.dim() == 0 ? t : t.slice(0, first * t.size(0) / tail->rows, end * t.size(0) / tail->rows);
    };
    outputs.push_back(infer(map_tensors(batch, part), end - first));
  }
  // A scalar stays one only where the whole calls leave it one.
  const Layout layout{models.all().at({run.stage()}).options()};
  return layout.iterations * layout.replicas == 1 ? outputs.at(0) : concatenate_batches(outputs);
}

}  // namespace fulmen::detail::ipu
