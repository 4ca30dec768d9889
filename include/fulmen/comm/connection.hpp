#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <fulmen/comm/c10d_backend.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/error.hpp>

// All that `Gloo` and `Nccl` share: meeting the other ranks, and learning which of them has failed.

namespace fulmen::detail {

/// How to carry the tensors of one GPU.
struct DeviceGroup {
  std::optional<Count> index;  ///< By default the one that `Cuda` would take.
  std::function<std::shared_ptr<c10d::Backend>(const Cluster&, const c10::intrusive_ptr<c10d::Store>&)> connect;
};

/// A Gloo group, and perhaps another for a GPU. Copies share them.
class Connection {
 public:
  /// The index of this process among all.
  [[nodiscard]] int rank() const noexcept { return cluster_.rank; }
  /// The number of processes.
  [[nodiscard]] int size() const noexcept { return cluster_.world_size; }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const noexcept { return cluster_.local_rank; }

  /// The GPU that it serves, if it serves only one.
  [[nodiscard]] std::optional<int> device_index() const noexcept { return device_index_; }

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

  /// Leaves the job, and tells the other ranks why.
  void abandon(std::string_view reason) noexcept;

 protected:
  Connection(std::string_view name, const auto& options, const std::optional<DeviceGroup>& gpu = {})
      : Connection{name, Options{options.cluster, options.interface, options.rendezvous_timeout, options.timeout},
                   gpu} {}

 private:
  struct Options {
    std::optional<Cluster> cluster;
    std::string interface;
    std::chrono::milliseconds rendezvous_timeout;
    std::chrono::milliseconds timeout;
  };

  Connection(std::string_view name, const Options& options, const std::optional<DeviceGroup>& gpu);
  struct Link;

  [[nodiscard]] Cluster checked_cluster(std::optional<Cluster> cluster, std::chrono::milliseconds rendezvous_timeout,
                                        std::chrono::milliseconds timeout) const;

  [[nodiscard]] int checked_gpu(std::optional<Count> given) const;

  void connect_hosts(const std::string& interface, std::chrono::milliseconds rendezvous_timeout,
                     std::chrono::milliseconds timeout);

  void connect_gpus(const DeviceGroup& gpu, std::chrono::milliseconds timeout);

  [[nodiscard]] DistributedError under_own_name(const DistributedError& error) const;

  void close(std::string_view symptom);

  template <class Member, class... Args>
  std::invoke_result_t<Member, C10dBackend&, const Args&...> call(Member member, const Args&... args);

  std::string_view name_;
  Cluster cluster_;
  std::optional<int> device_index_;
  std::shared_ptr<Link> link_;
};

}  // namespace fulmen::detail
