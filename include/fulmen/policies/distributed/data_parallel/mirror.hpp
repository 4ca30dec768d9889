#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <range/v3/view/zip.hpp>
#include <torch/nn/module.h>

#include <fulmen/policies/distributed/module_tensors.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// Keeps a replica like its original, and brings its gradients home.
class Mirror {
 public:
  Mirror(torch::nn::Module& original, torch::nn::Module& replica, c10::Device device) : device_{device} {
    require_same_tensors(describe_tensors(original), describe_tensors(replica), "DataParallel", "the module",
                         "the result of replicate()");
    parameters_ = pair_up(defined_only(original.parameters()), defined_only(replica.parameters()));
    buffers_ = pair_up(defined_only(original.buffers()), defined_only(replica.buffers()));
    pair_up_modules(original, replica);
  }

  /// Brings the weights, the buffers, what is frozen and the train or eval modes up to date.
  void refresh() const {
    const at::NoGradGuard no_grad;
    for (const auto& [original, copy] : parameters_) {
      if (original.device() != device_) {
        copy.copy_(original);
      } else if (copy.const_data_ptr() != original.const_data_ptr()) {
        copy.set_data(original.detach());  // on one device they share their memory, but not their gradient
      }
      copy.set_requires_grad(original.requires_grad());
    }
    for (const auto& [original, copy] : buffers_) copy.copy_(original);
    for (const auto& [original, copy] : modules_) {
      if (copy->is_training() != original->is_training()) copy->train(original->is_training());
    }
  }

  /// Adds the replica's gradients to the original's, and clears them.
  void hand_over_gradients() const {
    const at::NoGradGuard no_grad;
    for (const auto& [original, copy] : parameters_) {
      if (!copy.grad().defined()) continue;
      const at::Tensor gradient = std::exchange(copy.mutable_grad(), at::Tensor{}).to(original.device());
      at::Tensor& sum = original.mutable_grad();
      if (!sum.defined()) {
        sum = gradient;
      } else if (sum.is_sparse()) {
        sum = gradient + sum;
      } else {
        sum.add_(gradient);
      }
    }
  }

 private:
  template <class T>
  struct Pair {
    T original;
    T copy;
  };
  using Tensors = std::vector<at::Tensor>;

  std::vector<Pair<at::Tensor>> pair_up(const Tensors& originals, const Tensors& copies) const {
    std::vector<Pair<at::Tensor>> pairs;
    for (const auto& [original, copy] : ranges::views::zip(originals, copies)) {
      if (copy.is_same(original)) {
        misconfigured(
            "[DataParallel] replicate() returned a module that shares its tensors with this one, as a copy "
            "does. Return a newly constructed module.");
      }
      copy.set_data(copy_of(original, device_));
      pairs.push_back({original, copy});
    }
    return pairs;
  }

  /// Parents come first, since `train()` also sets the children.
  void pair_up_modules(torch::nn::Module& original, torch::nn::Module& replica) {
    modules_.push_back({&original, &replica});
    const auto copies = replica.named_children();
    for (const auto& child : original.named_children()) {
      const auto* copy = copies.find(child.key());
      if (copy == nullptr)
        misconfigured("[DataParallel] the result of replicate() lacks the submodule '{}'.", child.key());
      pair_up_modules(*child.value(), **copy);
      owners_.push_back(child.value());
    }
  }

  c10::Device device_;
  std::vector<Pair<at::Tensor>> parameters_;
  std::vector<Pair<at::Tensor>> buffers_;
  std::vector<Pair<torch::nn::Module*>> modules_;
  std::vector<std::shared_ptr<torch::nn::Module>> owners_;  // a submodule may be replaced during the run
};

}  // namespace fulmen::detail
