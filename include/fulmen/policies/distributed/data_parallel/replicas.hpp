#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <list>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <c10/core/DeviceGuard.h>
#include <c10/core/thread_pool.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/policies/distributed/data_parallel/gathering.hpp>
#include <fulmen/policies/distributed/data_parallel/mirror.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// Threads that live as long as the pool. Task `i` always runs on the same one, and task 0 on the caller's.
class WorkerPool {
 public:
  explicit WorkerPool(std::size_t size);

  /// Calls `task(i)` for each `i` below `count` at once, under the caller's grad mode and autocast. When all have
  /// ended, rethrows the exception of the lowest `i` that had one.
  void run(std::size_t count, c10::function_ref<void(std::size_t)> task);

 private:
  std::list<c10::ThreadPool> threads_;  // one each
};

/// Cuts a replica's graph off the gathered loss. Otherwise autograd would walk all CPU graphs on one thread.
class GraphCut {
 public:
  /// Replaces the tensor by a leaf that collects its gradient.
  void cut(at::Tensor& tensor);

  /// Carries the leaves' gradients on into the replica.
  void backward();

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> ends_;
};

/// A module on several devices, each with a thread. The module itself serves the first.
template <class Model>
class Replicas {
 public:
  Replicas(RunContext& run, Model& module, std::vector<c10::Device> devices)
      : run_{run}, module_{module}, devices_{std::move(devices)}, attached_{run}, pool_{devices_.size()} {
    attached_.attach(module);
    const RandomDetour detour{devices_};
    for (std::size_t i = 1; i < devices_.size(); ++i) copies_.emplace_back(run, module, devices_[i], logs_[i]);
  }

  /// Runs `step(replica, part)` on each part of the batch, and gathers the outputs.
  template <class Batch, class Step>
  auto run(const Batch& batch, Step& step, Gathering& gathering, bool trains) {
    using Output = decltype(step(module_, std::declval<Batch&>()));
    const std::vector<std::int64_t> rows = rows_per_replica(batch, std::ssize(devices_));
    for (std::size_t i = 1; i < rows.size(); ++i) copies_[i - 1].mirror.refresh();
    for (LogBuffer& log : logs_) log.clear();
    cuts_.assign(trains ? rows.size() : 0, {});

    std::vector<std::optional<Output>> results(rows.size());
    attached_.divert_logs(&logs_.front());
    const auto undivert = c10::make_scope_exit([&] { attached_.divert_logs(nullptr); });
    run_on_threads(rows.size(), [&](std::size_t i) {
      const c10::DeviceGuard on_device{devices_[i]};
      const auto first = std::accumulate(rows.data(), rows.data() + i, std::int64_t{0});
      Batch part = slice_batch(batch, first, rows[i]);
      // Views share a version counter, so one replica's change in place would spoil the others' backward.
      for_each_tensor(part, [&](at::Tensor& t) { t = t.to(devices_[i], t.scalar_type(), false, /*copy=*/true); });
      Output& output = results[i].emplace(step(i == 0 ? module_ : copies_[i - 1].module, part));
      if (!trains) return;
      for_each_output_tensor(output, [&](at::Tensor& tensor) { cuts_[i].cut(tensor); });
      if (at::Tensor* loss = loss_of(output); loss != nullptr && loss->numel() == 1) *loss = loss->reshape({});
    });
    merge_logs(run_, std::span{logs_}.first(rows.size()), rows);

    std::vector<Output> outputs;
    outputs.reserve(results.size());
    for (std::optional<Output>& result : results) outputs.push_back(*std::move(result));
    return gathering.gather(std::move(outputs), rows, devices_.front());
  }

  /// Follows a backward pass from the gathered loss. The sum's order is fixed, so it repeats to the bit.
  void backward() {
    run_on_threads(cuts_.size(), [&](std::size_t i) { cuts_[i].backward(); });
    for (const Copy& copy : copies_) copy.mirror.hand_over_gradients();
  }

 private:
  /// The threads take their parts from the first device, so they must do so on the stream that has made them.
  void run_on_threads(std::size_t count, const auto& task) {
    const auto stream = devices_.front().is_cuda() ? std::optional{current_stream(devices_.front())} : std::nullopt;
    pool_.run(count, [&](std::size_t i) {
      const c10::OptionalStreamGuard as_the_caller{stream};
      task(i);
    });
  }

  struct Copy {
    Copy(RunContext& run, Model& original, c10::Device device, LogBuffer& log)
        : module(std::as_const(original).replicate()), mirror{original, module, device}, attached{run} {
      attached.attach(module);
      attached.divert_logs(&log);
    }

    Model module;
    Mirror mirror;
    AttachedModules attached;
  };

  RunContext& run_;
  Model& module_;
  std::vector<c10::Device> devices_;
  std::vector<LogBuffer> logs_{devices_.size()};
  AttachedModules attached_;  // the module itself, for the time of a step
  std::deque<Copy> copies_;
  std::vector<GraphCut> cuts_;
  WorkerPool pool_;
};

}  // namespace fulmen::detail
