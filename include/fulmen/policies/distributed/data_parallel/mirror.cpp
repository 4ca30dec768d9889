#include <utility>

#include <ATen/core/grad_mode.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/distributed/data_parallel/mirror.hpp>
#include <fulmen/policies/distributed/weight_sync.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

Mirror::Mirror(torch::nn::Module& original, torch::nn::Module& replica, c10::Device device) : device_{device} {
  require_same_tensors(describe_tensors(original), describe_tensors(replica), "DataParallel", "the module",
                       "the result of replicate()");
  parameters_ = pair_up(defined_only(original.parameters()), defined_only(replica.parameters()));
  buffers_ = pair_up(defined_only(original.buffers()), defined_only(replica.buffers()));
  pair_up_modules(original, replica);
}

void Mirror::refresh() const {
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

void Mirror::hand_over_gradients() const {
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

std::vector<Mirror::Pair<at::Tensor>> Mirror::pair_up(const Tensors& originals, const Tensors& copies) const {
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

void Mirror::pair_up_modules(torch::nn::Module& original, torch::nn::Module& replica) {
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

}  // namespace fulmen::detail
