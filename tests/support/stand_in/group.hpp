#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <fulmen/comm/gloo_group.hpp>
#include <fulmen/comm/nccl.hpp>

#include "memory.hpp"

namespace stand_in {

/// Stands in for NCCL's process group: it takes the tensors of one device only, and makes nobody wait.
class Group : public c10d::Backend {
  using Tensors = std::vector<at::Tensor>;
  using Work = c10::intrusive_ptr<c10d::Work>;

 public:
  explicit Group(std::shared_ptr<c10d::Backend> hosts)
      : Backend{hosts->getRank(), hosts->getSize()}, hosts_{std::move(hosts)} {}

  Work allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Tensors aliases = launch_on(tensors);
    return finished(hosts_->allreduce(aliases, options));
  }

  Work reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    Tensors aliases = launch_on(tensors);
    return finished(hosts_->reduce(aliases, options));
  }

  Work broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Tensors aliases = launch_on(tensors);
    return finished(hosts_->broadcast(aliases, options));
  }

  Work allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    std::vector<Tensors> results{launch_on(outputs.front())};
    Tensors aliases = launch_on(inputs);
    return finished(hosts_->allgather(results, aliases, options));
  }

  Work barrier(const c10d::BarrierOptions& options) override {
    TORCH_CHECK(options.device_ids == std::vector<std::int64_t>{device_}, "the barrier names no device");
    return finished(hosts_->barrier({}));
  }

  void abort() override { hosts_.reset(); }

 private:
  [[nodiscard]] Tensors launch_on(const Tensors& tensors) const {
    const std::scoped_lock lock{mutex};
    const std::size_t lane = lane_of(current_stream({c10::kCUDA, device_}));
    launch(lane);
    Tensors aliases;
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK(tensor.device() == c10::Device(c10::kCUDA, device_), "the group got a tensor on ", tensor.device());
      use(tensor, lane, /*writes=*/true);
      aliases.push_back(seen_from_host(tensor));
    }
    return aliases;
  }

  static Work finished(Work work) {
    work->wait();
    return work;
  }

  std::shared_ptr<c10d::Backend> hosts_;
  c10::DeviceIndex device_ = current_device;
};

/// `fulmen::Nccl`, with that group in place of NCCL's.
class Nccl : public fulmen::detail::Connection {
 public:
  explicit Nccl(const fulmen::NcclOptions& options = {})
      : Connection{"Nccl", options, fulmen::detail::DeviceGroup{options.index, connect}} {}

 private:
  static std::shared_ptr<c10d::Backend> connect(const fulmen::Cluster& cluster,
                                                const c10::intrusive_ptr<c10d::Store>& store) {
    return std::make_shared<Group>(fulmen::detail::make_gloo_group(cluster, store, "", std::chrono::minutes{1}));
  }
};

}  // namespace stand_in
