#include <cstdint>
#include <exception>

#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/comm/connection.hpp>
#include <fulmen/comm/gloo_group.hpp>
#include <fulmen/comm/rendezvous.hpp>
#include <fulmen/tensor/device.hpp>

namespace fulmen::detail {

struct Connection::Link {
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

void Connection::all_reduce(const at::Tensor& tensor, ReduceOp op) { call(&C10dBackend::all_reduce, tensor, op); }

void Connection::start_sum(const at::Tensor& tensor) { call(&C10dBackend::start_sum, tensor); }

void Connection::start_sum_on(const at::Tensor& tensor, int target_rank) {
  call(&C10dBackend::start_sum_on, tensor, target_rank);
}

void Connection::finish_sums() { call(&C10dBackend::finish_sums); }

void Connection::broadcast(const at::Tensor& tensor, int source_rank) {
  call(&C10dBackend::broadcast, tensor, source_rank);
}

at::Tensor Connection::all_gather(const at::Tensor& tensor) { return call(&C10dBackend::all_gather, tensor); }

void Connection::barrier() { call(&C10dBackend::barrier); }

void Connection::abandon(std::string_view reason) noexcept {
  if (!link_->group) return;
  try {
    link_->rendezvous->report_failure(reason);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without the store, closing is all there is to do
  }
  close(reason);
}

Connection::Connection(std::string_view name, const Options& options, const std::optional<DeviceGroup>& gpu)
    : name_{name},
      cluster_{checked_cluster(options.cluster, options.rendezvous_timeout, options.timeout)},
      link_{std::make_shared<Link>()} {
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

Cluster Connection::checked_cluster(std::optional<Cluster> cluster, std::chrono::milliseconds rendezvous_timeout,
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

int Connection::checked_gpu(std::optional<Count> given) const {
  const std::int64_t index = given.value_or(gpu_of_local_rank(cluster_.local_rank));
  if (index >= 0 && index < visible_gpus()) return static_cast<int>(index);
  misconfigured("[{}] rank {} needs GPU {}, but LibTorch sees {}. Check the driver, and start one rank for each GPU.",
                name_, cluster_.rank, index, visible_gpus());
}

void Connection::connect_hosts(const std::string& interface, std::chrono::milliseconds rendezvous_timeout,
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

void Connection::connect_gpus(const DeviceGroup& gpu, std::chrono::milliseconds timeout) try {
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
  abandon(fmt::format("it cannot connect its GPU. Give each rank a GPU of its own, and check NCCL_SOCKET_IFNAME. ({})",
                      first_line(error.what())));
  throw DistributedError{link_->failure};
}

DistributedError Connection::under_own_name(const DistributedError& error) const {
  return DistributedError{fmt::format("[{}] {}", name_, error.what()), error.rank()};
}

void Connection::close(std::string_view symptom) {
  link_->end_gpus(/*is_orderly=*/false);  // a kernel may be waiting for the rank that has gone
  link_->group.reset();
  link_->hosts.reset();
  link_->failure = under_own_name(link_->rendezvous->find_cause(symptom));
}

template <class Member, class... Args>
std::invoke_result_t<Member, C10dBackend&, const Args&...> Connection::call(Member member, const Args&... args) {
  if (link_->group) {
    try {
      return (*link_->group.*member)(args...);
    } catch (const std::exception& error) {
      close(first_line(error.what()));
    }
  }
  throw DistributedError{link_->failure};
}

}  // namespace fulmen::detail
