#pragma once

#include <functional>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/batch_structure.hpp>

namespace fulmen::detail::graph {

using Tensors = std::vector<at::Tensor>;

/// What an export writes.
using Forward = std::function<Tensors(const Tensors&)>;

/// A batch like `example`, of these tensors.
template <class Batch>
Batch filled_with(const Tensors& tensors, const Batch& example) {
  auto next = tensors.begin();
  return map_tensors(example, [&](const at::Tensor&) { return *next++; });
}

/// It refers to both of its arguments.
template <class Function, class... Examples>
Forward on_tensors(Function& function, const std::tuple<Examples...>& examples) {
  return [&](const Tensors& inputs) {
    const std::tuple<Examples...> arguments = filled_with(inputs, examples);
    return tensors_of(std::apply(function, arguments));
  };
}

}  // namespace fulmen::detail::graph
