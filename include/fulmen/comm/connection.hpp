#pragma once

// All that `Gloo` and `Nccl` share: meeting the other ranks, and learning which of them has failed.

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <ATen/ops/ones.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/comm/c10d_backend.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/gloo_group.hpp>
#include <fulmen/comm/rendezvous.hpp>
#include <fulmen/tensor/device.hpp>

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
  void all_reduce(const at::Tensor& tensor, ReduceOp op) { call(&C10dBackend::all_reduce, tensor, op); }
  /// Begins an `all_reduce` that sums, and does not wait for it.
  void start_sum(const at::Tensor& tensor) { call(&C10dBackend::start_sum, tensor); }
  /// Begins a sum that only one rank gets.
  void start_sum_on(const at::Tensor& tensor, int target_rank) {
    call(&C10dBackend::start_sum_on, tensor, target_rank);
  }
  /// Waits for the sums that were begun.
  void finish_sums() { call(&C10dBackend::finish_sums); }
  /// Overwrites the tensor with that of `source_rank`.
  void broadcast(const at::Tensor& tensor, int source_rank) { call(&C10dBackend::broadcast, tensor, source_rank); }
  /// The ranks' tensors, stacked along a new first dimension.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor) { return call(&C10dBackend::all_gather, tensor); }
  /// Waits for all ranks.
  void barrier() { call(&C10dBackend::barrier); }

  /// Leaves the job, and tells the other ranks why.
  void abandon(std::string_view reason) noexcept {
    if (!link_->group) return;
    try {
      link_->rendezvous->report_failure(reason);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without the store, closing is all there is to do
    }
    close(reason);
  }

 protected:
  Connection(std::string_view name, const auto& options, const std::optional<DeviceGroup>& gpu = {})
      : name_{name}, cluster_{checked_cluster(options.cluster, options.rendezvous_timeout, options.timeout)} {
    if (gpu) device_index_ = checked_gpu(gpu->index);
    check_gloo_options<c10d::ProcessGroupGloo::Options>();
    try {
      link_->rendezvous.emplace(cluster_, options.rendezvous_timeout);
      connect_hosts(options.interface, options.rendezvous_timeout, options.timeout);
    } catch (const DistributedError& error) {
      throw under_own_name(error);
    }
    if (gpu) connect_gpus(*gpu, options.timeout);
  }

 private:
  struct Link {
    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    // NCCL's own destructor would abort collectives that are still under way, and so spoil the other ranks' results.
    ~Link() { end_gpus(/*is_orderly=*/std::uncaught_exceptions() == 0); }

    void end_gpus(bool is_orderly) noexcept {
      try {
        if (gpus) is_orderly ? gpus->shutdown() : gpus->abort();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has failed already
      }
      gpus.reset();
    }

    std::optional<Rendezvous> rendezvous;
    std::shared_ptr<c10d::Backend> hosts;
    std::shared_ptr<c10d::Backend> gpus;
    std::optional<C10dBackend> group;
    DistributedError failure{""};
  };

  [[nodiscard]] Cluster checked_cluster(std::optional<Cluster> cluster, std::chrono::milliseconds rendezvous_timeout,
                                        std::chrono::milliseconds timeout) const {
    if (rendezvous_timeout.count() <= 0 || timeout.count() <= 0) {
      misconfigured("[{}] rendezvous_timeout and timeout must be positive, got {} ms and {} ms.", name_,
                    rendezvous_timeout.count(), timeout.count());
    }
    if (!cluster) cluster = detect_cluster();
    if (!cluster) {
      misconfigured("[{}] no launcher started this process. Use fulmen::launch, torchrun --no-python, mpirun or srun.",
                    name_);
    }
    if (cluster->rank < 0 || cluster->rank >= cluster->world_size) {
      misconfigured("[{}] rank must be from 0 to world_size - 1, got {} of {}.", name_, cluster->rank,
                    cluster->world_size);
    }
    OptionChecks{name_}.within("master_port", cluster->master_port, 1, 65535);
    return *cluster;
  }

  [[nodiscard]] int checked_gpu(std::optional<Count> given) const {
    const std::int64_t index = given.value_or(gpu_of_local_rank(cluster_.local_rank));
    if (index >= 0 && index < visible_gpus()) return static_cast<int>(index);
    misconfigured("[{}] rank {} needs GPU {}, but LibTorch sees {}. Check the driver, and start one rank for each GPU.",
                  name_, cluster_.rank, index, visible_gpus());
  }

  void connect_hosts(const std::string& interface, std::chrono::milliseconds rendezvous_timeout,
                     std::chrono::milliseconds timeout) try {
    link_->hosts =
        make_gloo_group(link_->rendezvous->cluster(), link_->rendezvous->store(), interface, rendezvous_timeout);
    // Rank 0 must not take the store away while another still reads addresses from it.
    C10dBackend{link_->hosts, {.timeout = rendezvous_timeout}}.barrier();
    link_->group.emplace(link_->hosts, C10dBackendOptions{.device = at::kCPU, .timeout = timeout});
  } catch (const MisconfigurationError&) {
    throw;
  } catch (const std::exception& error) {
    throw DistributedError{fmt::format("rank {} cannot connect to the others. Check GLOO_SOCKET_IFNAME. ({})",
                                       cluster_.rank, first_line(error.what()))};
  }

  void connect_gpus(const DeviceGroup& gpu, std::chrono::milliseconds timeout) try {
    const c10::Device device{c10::kCUDA, static_cast<c10::DeviceIndex>(*device_index_)};
    const c10::DeviceGuard current{device};
    link_->gpus = gpu.connect(cluster_, c10::make_intrusive<c10d::PrefixStore>("gpus", link_->rendezvous->store()));
    link_->group.emplace(link_->gpus,
                         C10dBackendOptions{.device = device, .host_backend = link_->hosts, .timeout = timeout});
    // NCCL connects at its first collective.
    const at::Tensor one = at::ones({1}, device);
    link_->group->all_reduce(one, ReduceOp::sum);
    static_cast<void>(one.item<float>());
    link_->group->barrier();
  } catch (const std::exception& error) {
    abandon(
        fmt::format("it cannot connect its GPU. Give each rank a GPU of its own, and check NCCL_SOCKET_IFNAME. ({})",
                    first_line(error.what())));
    throw DistributedError{link_->failure};
  }

  [[nodiscard]] DistributedError under_own_name(const DistributedError& error) const {
    return DistributedError{fmt::format("[{}] {}", name_, error.what()), error.rank()};
  }

  void close(std::string_view symptom) {
    link_->end_gpus(/*is_orderly=*/false);  // a kernel may be waiting for the rank that has gone
    link_->group.reset();
    link_->hosts.reset();
    link_->failure = under_own_name(link_->rendezvous->find_cause(symptom));
  }

  template <class Member, class... Args>
  std::invoke_result_t<Member, C10dBackend&, const Args&...> call(Member member, const Args&... args) {
    if (link_->group) {
      try {
        return (*link_->group.*member)(args...);
      } catch (const std::exception& error) {
        close(first_line(error.what()));
      }
    }
    throw DistributedError{link_->failure};
  }

  std::string_view name_;
  Cluster cluster_;
  std::optional<int> device_index_;
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
};

}  // namespace fulmen::detail
