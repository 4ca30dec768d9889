#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <fulmen/comm/c10d_backend.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/communicator.hpp>

namespace fulmen {

/// How a `Gloo` communicator connects.
struct GlooOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// This process's place in the job. By default the launcher's variables give it.
  std::optional<Cluster> cluster{};
  /// The network interface. By default it is `GLOO_SOCKET_IFNAME`, or else the one that leads to rank 0.
  std::string interface{};
  /// How long to wait for all ranks to arrive.
  std::chrono::milliseconds rendezvous_timeout = std::chrono::minutes{5};
  /// How long to wait in a collective for a rank that is alive.
  std::chrono::milliseconds timeout = std::chrono::minutes{30};
};

namespace detail {

/// A GPU, and how to make the process group that carries its tensors.
struct DeviceGroup {
  std::optional<Count> index;  ///< By default the one that `Cuda` would take.
  std::function<std::shared_ptr<c10d::Backend>(const Cluster&, const c10::intrusive_ptr<c10d::Store>&)> connect;
};

/// The base of `Gloo` and `Nccl`: it meets the other ranks, and learns which of them has failed. Copies share its
/// process groups.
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
  Connection(std::string_view name, const GlooOptions& options, const std::optional<DeviceGroup>& gpu = {});
  Connection(std::string_view name, const auto& options, const DeviceGroup& gpu)
      : Connection{name,
                   GlooOptions{.cluster = options.cluster,
                               .interface = options.interface,
                               .rendezvous_timeout = options.rendezvous_timeout,
                               .timeout = options.timeout},
                   std::optional{gpu}} {}

 private:
  struct Link;

  Cluster cluster_;
  std::optional<int> device_index_;
  std::shared_ptr<Link> link_;
};

}  // namespace detail

/// A communicator over TCP, through the Gloo inside LibTorch. Constructing it waits for all ranks. Copies share the
/// connections. Once a rank has failed, every call throws a `DistributedError` that names it.
class Gloo : public detail::Connection {
 public:
  Gloo() : Gloo{GlooOptions{}} {}
  explicit Gloo(const GlooOptions& options) : Connection{"Gloo", options} {}
};

}  // namespace fulmen
