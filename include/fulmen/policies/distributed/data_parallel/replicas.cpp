#include <torch/csrc/autograd/autograd.h>

#include <fulmen/policies/distributed/data_parallel/replicas.hpp>

namespace fulmen::detail {

void GraphCut::cut(at::Tensor& tensor) {
  if (!tensor.requires_grad()) return;
  at::Tensor leaf = tensor.detach().requires_grad_();
  ends_.emplace_back(std::exchange(tensor, leaf), leaf);
}

void GraphCut::backward() {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> gradients;
  for (const auto& [root, leaf] : std::exchange(ends_, {})) {
    if (!leaf.grad().defined()) continue;
    roots.push_back(root);
    gradients.push_back(leaf.grad());
  }
  if (!roots.empty()) torch::autograd::backward(roots, gradients);
}

}  // namespace fulmen::detail
