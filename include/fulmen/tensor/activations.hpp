#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {
namespace detail {

using TensorFunction = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>& inputs)>;

/// Calls `compute`, and replaces the graph of its outputs by one node. In backward that node runs the function that
/// `keep_block` returns.
std::vector<at::Tensor> checkpoint_graph(const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& buffers,
                                         c10::function_ref<std::vector<at::Tensor>()> compute,
                                         c10::function_ref<TensorFunction()> keep_block);

template <class Block, class... Args>
auto compute_and_forget(Block block, const std::vector<at::Tensor>& buffers, const std::tuple<Args...>& arguments) {
  if (!c10::GradMode::is_enabled()) return std::apply(block, arguments);
  const std::vector<at::Tensor> inputs = tensors_of(arguments);
  std::optional<std::remove_cvref_t<decltype(std::apply(block, arguments))>> result;
  const auto compute = [&] { return tensors_of(result.emplace(std::apply(block, arguments))); };
  const auto keep_block = [&]() -> TensorFunction {
    const auto shape = with_tensors(arguments, std::vector<at::Tensor>(inputs.size(), at::zeros({})));
    return [block, shape](const std::vector<at::Tensor>& own) mutable {
      return tensors_of(std::apply(block, with_tensors(shape, own)));
    };
  };
  const std::vector<at::Tensor> outputs = checkpoint_graph(inputs, buffers, compute, keep_block);
  return with_tensors(*std::move(result), outputs);
}

}  // namespace detail

/// Computes `block(arguments...)` again in backward, instead of keeping its activations. The random numbers and
/// autocast are the same. `block` is a module, a holder or pointer to one, or a function that is kept until then.
/// cuDNN's RNNs are reseeded before each run, so that they repeat their dropout; that has not run on a GPU.
template <class Block, class... Args>
auto checkpoint_activations(Block&& block, Args... arguments) {
  using Given = std::remove_cvref_t<Block>;
  if constexpr (std::derived_from<Given, torch::nn::Module>) {
    return checkpoint_activations(&block, std::move(arguments)...);
  } else if constexpr (requires { block->buffers(); }) {
    const auto forward = [own = Given{block}](const auto&... all) mutable { return own->forward(all...); };
    return detail::compute_and_forget(forward, detail::defined_only(block->buffers()),
                                      std::tuple<Args...>{std::move(arguments)...});
  } else {
    return detail::compute_and_forget(std::forward<Block>(block), {}, std::tuple<Args...>{std::move(arguments)...});
  }
}

}  // namespace fulmen
