#pragma once

// The tensors that backward gives gradients to.

#include <cstddef>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <vector>

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/variable.h>

namespace fulmen::detail::capture {

/// The leaves of the loss's graph, registered parameters or not, in an order that repeats.
inline std::vector<at::Tensor> leaves_of(const at::Tensor& loss) {
  const torch::autograd::Edge root = torch::autograd::impl::gradient_edge(loss);
  std::vector<at::Tensor> leaves;
  std::unordered_set<const torch::autograd::Node*> seen;
  for (std::vector<const torch::autograd::Node*> waiting{root.function.get()}; !waiting.empty();) {
    const torch::autograd::Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    for (const torch::autograd::Edge& edge : node->next_edges()) waiting.push_back(edge.function.get());
    if (typeid(*node) == typeid(torch::autograd::AccumulateGrad)) {
      leaves.push_back(static_cast<const torch::autograd::AccumulateGrad*>(node)->variable);
    }
  }
  return leaves;
}

/// Whether `register_hook` has given it code for backward to run.
inline bool has_hooks(const at::Tensor& leaf) {
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(leaf);
  return meta != nullptr && (!meta->hooks_.empty() || meta->post_acc_grad_hooks_ != nullptr);
}

/// Adds to a leaf's gradient as autograd would.
inline void accumulate(const at::Tensor& leaf, at::Tensor addend) {
  at::Tensor& gradient = leaf.mutable_grad();
  if (!addend.defined()) return;
  if (!gradient.defined()) {
    gradient = std::move(addend);
    return;
  }
  const c10::NoGradGuard no_grad;
  gradient = gradient.is_sparse() && !addend.is_sparse() ? addend.add(gradient) : gradient.add_(addend);
}

/// Runs backward, and returns each leaf's gradient in place of adding it to what the leaf has.
inline std::vector<at::Tensor> differentiate(const at::Tensor& loss, const at::Tensor& seed,
                                             const std::vector<at::Tensor>& leaves) {
  std::vector<at::Tensor> aside(leaves.size());
  const auto swap = [&] {
    for (std::size_t i = 0; i < leaves.size(); ++i) std::swap(aside[i], leaves[i].mutable_grad());
  };
  swap();
  try {
    loss.backward(seed);
  } catch (...) {
    swap();
    throw;
  }
  swap();
  return aside;
}

}  // namespace fulmen::detail::capture
