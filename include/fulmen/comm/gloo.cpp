#include <cstdint>
#include <exception>

#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/comm/gloo.hpp>
#include <fulmen/comm/gloo_group.hpp>
#include <fulmen/comm/rendezvous.hpp>
#include <fulmen/tensor/device.hpp>

namespace fulmen::detail {

namespace {

Cluster checked_cluster(std::string_view name, const GlooOptions& options) {
  if (options.rendezvous_timeout.count() <= 0 || options.timeout.count() <= 0) {
    misconfigured("[{}] rendezvous_timeout and timeout must be positive, got {} ms and {} ms.", name,
                  options.rendezvous_timeout.count(), options.timeout.count());
  }
  const std::optional<Cluster> cluster = options.cluster ? options.cluster : detect_cluster();
  if (!cluster) {
    misconfigured("[{}] no launcher started this process. Use fulmen::launch, torchrun --no-python, mpirun or srun.",
                  name);
  }
  if (cluster->rank < 0 || cluster->rank >= cluster->world_size) {
    misconfigured("[{}] rank must be from 0 to world_size - 1, got {} of {}.", name, cluster->rank,
                  cluster->world_size);
  }
  OptionChecks{name}.within("master_port", cluster->master_port, 1, 65535);
  return *cluster;
}

int checked_gpu(std::string_view name, const Cluster& cluster, std::optional<Count> given) {
  const std::int64_t index = given.value_or(gpu_of_local_rank(cluster.local_rank));
  if (index >= 0 && index < visible_gpus()) return static_cast<int>(index);
  misconfigured("[{}] rank {} needs GPU {}, but LibTorch sees {}. Check the driver, and start one rank for each GPU.",
                name, cluster.rank, index, visible_gpus());
}

}  // namespace

struct Connection::Link {
  explicit Link(std::string_view owner) : name{owner} {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  // NCCL's own destructor would abort collectives that are still under way, and so spoil the other ranks' results.
  ~Link() { end_gpus(/*is_orderly=*/std::uncaught_exceptions() == 0); }

  void connect_hosts(const Cluster& cluster, const GlooOptions& options) try {
    hosts = make_gloo_group(rendezvous->cluster(), rendezvous->store(), options.interface, options.rendezvous_timeout);
    // Rank 0 must not take the store away while another still reads addresses from it.
    C10dBackend{hosts, {.timeout = options.rendezvous_timeout}}.barrier();
    group.emplace(hosts, C10dBackendOptions{.device = at::kCPU, .timeout = options.timeout});
  } catch (const MisconfigurationError&) {
    throw;
  } catch (const std::exception& error) {
    throw DistributedError{fmt::format("rank {} cannot connect to the others. Check GLOO_SOCKET_IFNAME. ({})",
                                       cluster.rank, first_line(error.what()))};
  }

  void connect_gpus(const Cluster& cluster, const DeviceGroup& gpu, int index, std::chrono::milliseconds timeout) try {
    const c10::Device device{c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
    const c10::DeviceGuard current{device};
    gpus = gpu.connect(cluster, c10::make_intrusive<c10d::PrefixStore>("gpus", rendezvous->store()));
    group.emplace(gpus, C10dBackendOptions{.device = device, .host_backend = hosts, .timeout = timeout});
    // NCCL connects at its first collective.
    const at::Tensor one = at::ones({1}, device);
    group->all_reduce(one, ReduceOp::sum);
    static_cast<void>(one.item<float>());
    group->barrier();
  } catch (const std::exception& error) {
    abandon(
        fmt::format("it cannot connect its GPU. Give each rank a GPU of its own, and check NCCL_SOCKET_IFNAME. ({})",
                    first_line(error.what())));
    throw DistributedError{failure};
  }

  /// Calls a collective of the group. After a failure, every call throws the same error.
  template <class Member, class... Args>
  auto call(Member member, const Args&... args) {
    if (group) {
      try {
        return (*group.*member)(args...);
      } catch (const std::exception& error) {
        close(first_line(error.what()));
      }
    }
    throw DistributedError{failure};
  }

  void abandon(std::string_view reason) noexcept {
    if (!group) return;
    try {
      rendezvous->report_failure(reason);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without the store, closing is all there is to do
    }
    close(reason);
  }

  /// Closes the connections, so that the other ranks notice, and finds out which rank failed.
  void close(std::string_view symptom) {
    end_gpus(/*is_orderly=*/false);  // a kernel may be waiting for the rank that has gone
    group.reset();
    hosts.reset();
    failure = under_own_name(rendezvous->find_cause(symptom));
  }

  [[nodiscard]] DistributedError under_own_name(const DistributedError& error) const {
    return DistributedError{fmt::format("[{}] {}", name, error.what()), error.rank()};
  }

  void end_gpus(bool is_orderly) noexcept {
    try {
      if (gpus) is_orderly ? gpus->shutdown() : gpus->abort();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has failed already
    }
    gpus.reset();
  }

  std::string_view name;
  std::optional<Rendezvous> rendezvous;
  std::shared_ptr<c10d::Backend> hosts;
  std::shared_ptr<c10d::Backend> gpus;
  std::optional<C10dBackend> group;
  DistributedError failure{""};
};

void Connection::all_reduce(const at::Tensor& tensor, ReduceOp op) {
  link_->call(&C10dBackend::all_reduce, tensor, op);
}

void Connection::start_sum(const at::Tensor& tensor) { link_->call(&C10dBackend::start_sum, tensor); }

void Connection::start_sum_on(const at::Tensor& tensor, int target_rank) {
  link_->call(&C10dBackend::start_sum_on, tensor, target_rank);
}

void Connection::finish_sums() { link_->call(&C10dBackend::finish_sums); }

void Connection::broadcast(const at::Tensor& tensor, int source_rank) {
  link_->call(&C10dBackend::broadcast, tensor, source_rank);
}

at::Tensor Connection::all_gather(const at::Tensor& tensor) { return link_->call(&C10dBackend::all_gather, tensor); }

void Connection::barrier() { link_->call(&C10dBackend::barrier); }

void Connection::abandon(std::string_view reason) noexcept { link_->abandon(reason); }

Connection::Connection(std::string_view name, const GlooOptions& options, const std::optional<DeviceGroup>& gpu)
    : cluster_{checked_cluster(name, options)}, link_{std::make_shared<Link>(name)} {
  if (gpu) device_index_ = checked_gpu(name, cluster_, gpu->index);
  check_gloo_options<c10d::ProcessGroupGloo::Options>();
  try {
    link_->rendezvous.emplace(cluster_, options.rendezvous_timeout);
    link_->connect_hosts(cluster_, options);
  } catch (const DistributedError& error) {
    throw link_->under_own_name(error);
  }
  if (gpu) link_->connect_gpus(cluster_, *gpu, *device_index_, options.timeout);
}

}  // namespace fulmen::detail
