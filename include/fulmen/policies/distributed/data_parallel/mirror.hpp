#pragma once

#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

namespace fulmen::detail {

/// Keeps a replica equal to the original module, and moves its gradients there.
class Mirror {
 public:
  Mirror(torch::nn::Module& original, torch::nn::Module& replica, c10::Device device);

  /// Brings the weights, the buffers, what is frozen and the train or eval modes up to date.
  void refresh() const;

  /// Adds the replica's gradients to the original's, and clears them.
  void hand_over_gradients() const;

 private:
  template <class T>
  struct Pair {
    T original;
    T copy;
  };
  using Tensors = std::vector<at::Tensor>;

  std::vector<Pair<at::Tensor>> pair_up(const Tensors& originals, const Tensors& copies) const;

  /// Parents come first, since `train()` also sets the children.
  void pair_up_modules(torch::nn::Module& original, torch::nn::Module& replica);

  c10::Device device_;
  std::vector<Pair<at::Tensor>> parameters_;
  std::vector<Pair<at::Tensor>> buffers_;
  std::vector<Pair<torch::nn::Module*>> modules_;
  std::vector<std::shared_ptr<torch::nn::Module>> owners_;  // a submodule may be replaced during the run
};

}  // namespace fulmen::detail
