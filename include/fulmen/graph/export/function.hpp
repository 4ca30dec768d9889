#pragma once

#include <functional>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/batch_structure.hpp>

namespace fulmen::detail::graph {

using Tensors = std::vector<at::Tensor>;

/// The function that is exported, with its arguments and results flattened into lists.
using Forward = std::function<Tensors(const Tensors&)>;

/// A batch like `example`, of these tensors.
template <class Batch>
Batch filled_with(const Tensors& tensors, const Batch& example) {
  auto next = tensors.begin();
  return map_tensors(example, [&](const at::Tensor&) { return *next++; });
}

/// Wraps a user's function. The result refers to both arguments, so they must outlive it.
template <class Function, class... Examples>
Forward on_tensors(Function& function, const std::tuple<Examples...>& examples) {
  return [&](const Tensors& inputs) {
    const std::tuple<Examples...> arguments = filled_with(inputs, examples);
    return tensors_of(std::apply(function, arguments));
  };
}

}  // namespace fulmen::detail::graph
