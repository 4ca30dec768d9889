#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/comm/communicator.hpp>

namespace fulmen {

/// What a `c10d::Backend` does not say about itself.
struct C10dBackendOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// The only device that the backend serves, and the GPU that `Cuda` then takes. Other tensors pass through it.
  std::optional<at::Device> device{};
  /// A group of the same ranks, such as Gloo's, for tensors on the host. Without it each step waits for the device.
  std::shared_ptr<c10d::Backend> host_backend{};
  /// The rank among the processes of this machine.
  Count local_rank = 0;
  /// For each collective, if the backend heeds it, as Gloo does. NCCL keeps the timeout that it was made with.
  std::optional<std::chrono::milliseconds> timeout{};
};

/// A communicator on any of LibTorch's process groups, such as `c10d::ProcessGroupNCCL`. Copies share the group.
class C10dBackend {
 public:
  explicit C10dBackend(std::shared_ptr<c10d::Backend> backend, C10dBackendOptions options = {});

  explicit C10dBackend(const c10::intrusive_ptr<c10d::Backend>& backend, const C10dBackendOptions& options = {});

  /// The index of this process among all.
  [[nodiscard]] int rank() const { return backend_->getRank(); }
  /// The number of processes.
  [[nodiscard]] int size() const { return backend_->getSize(); }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const { return static_cast<int>(options_.local_rank); }

  /// The GPU that `device` names, if any.
  [[nodiscard]] std::optional<int> device_index() const;

  /// Combines the ranks' tensors, in place.
  void all_reduce(const at::Tensor& tensor, ReduceOp op);

  /// Begins an `all_reduce` that sums, and does not wait for it.
  void start_sum(const at::Tensor& tensor);

  /// Begins a sum that only one rank gets.
  void start_sum_on(const at::Tensor& tensor, int target_rank);

  /// Waits for the sums that were begun.
  void finish_sums();

  /// Overwrites the tensor with that of `source_rank`.
  void broadcast(const at::Tensor& tensor, int source_rank);

  /// The ranks' tensors, stacked along a new first dimension.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor);

  /// Waits for all ranks.
  void barrier();

 private:
  struct Transfer {
    at::Tensor target;
    at::Tensor staged;
    c10::intrusive_ptr<c10d::Work> work;
  };

  template <class Options>
  [[nodiscard]] Options timed() const {
    Options options;
    options.timeout = options_.timeout.value_or(options.timeout);
    return options;
  }

  [[nodiscard]] bool stays_on_host(const at::Tensor& tensor) const { return options_.host_backend && tensor.is_cpu(); }
  [[nodiscard]] c10d::Backend& backend_for(const at::Tensor& tensor) const;

  /// Backends take a strided view for a dense one, and silently send the wrong elements.
  [[nodiscard]] at::Tensor staged(const at::Tensor& tensor) const;

  Transfer start_reduce(const at::Tensor& tensor, ReduceOp op);

  static void finish(const Transfer& transfer);

  std::shared_ptr<c10d::Backend> backend_;
  C10dBackendOptions options_;
  std::vector<Transfer> sums_;
};

}  // namespace fulmen
