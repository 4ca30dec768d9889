#include <exception>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <torch/csrc/autograd/autograd.h>

#include <fulmen/policies/distributed/data_parallel/replicas.hpp>
#include <fulmen/run/span.hpp>
#include <fulmen/tensor/autocast.hpp>

namespace fulmen::detail {

WorkerPool::WorkerPool(std::size_t size) {
  // Without that call, MKL ignores the program's thread count.
  while (threads_.size() + 1 < size) threads_.emplace_back(1, /*numa_node_id=*/-1, [] { at::init_num_threads(); });
}

void WorkerPool::run(std::size_t count, c10::function_ref<void(std::size_t)> task) {
  std::vector<std::exception_ptr> errors(count);
  const auto attempt = [&](std::size_t index) {
    try {
      task(index);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  };
  const at::ThreadLocalState settings;
  const bool caches_casts = at::autocast::is_autocast_cache_enabled();
  auto thread = threads_.begin();
  for (std::size_t index = 1; index < count; ++index) {
    thread++->run([&, index] {
      const MutedSpans muted;
      const at::ThreadLocalStateGuard guard{settings};
      at::autocast::set_autocast_cache_enabled(caches_casts);
      attempt(index);
    });
  }
  if (count > 0) attempt(0);
  for (c10::ThreadPool& each : threads_) each.waitWorkComplete();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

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
