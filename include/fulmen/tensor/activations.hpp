#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>

#include <ATen/ThreadLocalState.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/autocast.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/recompute/boundary.hpp>
#include <fulmen/tensor/recompute/captures.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {
namespace detail {

/// A cached cast would belong to one run of a block and not to the other.
[[nodiscard]] inline auto without_autocast_cache() {
  const bool was_on = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(false);
  return c10::make_scope_exit([was_on] { at::autocast::set_autocast_cache_enabled(was_on); });
}

/// A block, and all that it takes to compute it again as it was computed first.
struct Recomputation : torch::CustomClassHolder {
  std::function<variable_list(const variable_list& inputs)> block;
  Boundary boundary;
  Captures captures;
  std::size_t input_count = 0;  ///< The saved tensors are these, and then what else the block reads.
  Devices devices;
  State random;
  at::ThreadLocalState modes;

  /// The gradients at the boundary.
  [[nodiscard]] variable_list differentiate(variable_list saved, const variable_list& seeds) const;

 private:
  [[nodiscard]] variable_list compute_again(const variable_list& inputs, Captures& again) const;
};

/// Stands for a whole block in autograd's graph.
struct Recomputed : torch::autograd::Function<Recomputed> {
  struct Given {
    c10::intrusive_ptr<Recomputation> recomputation;
    variable_list saved;  ///< Autograd refuses backward once one of them has changed.
    variable_list outputs;
  };

  static variable_list forward(torch::autograd::AutogradContext* context, at::TensorList /*boundary*/,
                               const Given& given);

  static variable_list backward(torch::autograd::AutogradContext* context, const variable_list& seeds);
};

/// `Compiled` and `Captured` would have no graph to show. A hook makes them run the step eagerly.
void force_eager_step();

/// The generators' states. cuDNN's RNNs keep a dropout state of their own, which they draw anew from a device's
/// generator whenever that has been set. So it is set before the first run, as it will be before the second.
State repeatable_random_state(const Devices& devices);

/// It computes with a graph, which shows where the block's gradients go, and then lets go of that.
template <class Block, class... Args>
auto compute_and_forget(Block block, const variable_list& buffers, const std::tuple<Args...>& arguments) {
  if (!c10::GradMode::is_enabled()) return std::apply(block, arguments);
  force_eager_step();
  const variable_list inputs = tensors_of(arguments);
  const auto recomputation = c10::make_intrusive<Recomputation>();
  if (const auto stream = stream_of_this_thread()) recomputation->devices = {stream->device()};
  for (const at::Tensor& input : inputs) {
    if (std::ranges::count(recomputation->devices, input.device()) == 0)
      recomputation->devices.push_back(input.device());
  }
  recomputation->random = repeatable_random_state(recomputation->devices);
  recomputation->input_count = inputs.size();
  Captures& captures = recomputation->captures;
  for (const at::Tensor& buffer : buffers) captures.use(buffer, /*changes=*/true);  // others may, before backward

  const auto uncached = without_autocast_cache();
  const std::int64_t writes_before = count_writes(inputs);
  NodeSpan run;
  auto result = captures.watch([&] { return std::apply(block, arguments); });
  const variable_list outputs = tensors_of(result);
  if (count_writes(inputs) != writes_before || captures.changes_history()) {
    misconfigured(
        "[checkpoint_activations] the block changes its input, or a computed tensor that it captures, in place. Let it "
        "change a clone.");
  }
  run.close();
  const variable_list boundary = recomputation->boundary.find(outputs, run);
  if (boundary.empty()) return result;

  const auto shape = with_tensors(arguments, variable_list(inputs.size(), at::zeros({})));
  recomputation->block = [block, shape](const variable_list& own) mutable {
    return tensors_of(std::apply(block, with_tensors(shape, own)));
  };
  variable_list saved = inputs;
  std::ranges::copy(captures.only_read(), std::back_inserter(saved));
  return with_tensors(std::move(result),
                      Recomputed::apply(at::TensorList{boundary}, Recomputed::Given{recomputation, saved, outputs}));
}

}  // namespace detail

/// Computes `block(arguments...)` without keeping what backward needs, and computes it again in backward, with the same
/// random numbers and autocast. `block` is a module, a holder or pointer to one, or a function that is kept until then.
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
