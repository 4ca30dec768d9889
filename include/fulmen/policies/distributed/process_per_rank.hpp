#pragma once

#include <cmath>
#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>
#include <utility>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/comm/communicator.hpp>
#include <fulmen/policies/distributed/data_share.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/protocol/stage_hooks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [options]
/// How `Ddp` and `Sharded` divide the work.
struct DdpOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool broadcast_buffers = true;      ///< Gives all ranks rank 0's buffers after each update and before evaluation.
  double bucket_cap_mb = 25;          ///< The MiB of gradients that travel in one message.
  bool shard_evaluation_data = true;  ///< Turn it off if each rank's validation, test or prediction data is its own.
  bool shard_training_data = true;    ///< Turn it off if each rank's training data is its own.
};
// [/options]

namespace detail {

/// All that `Ddp` and `Sharded` share: the ranks, their shares of the data, and the collectives.
template <class C>
class ProcessPerRank {
  static_assert(Communicator<C>,
                "fulmen: the argument of Ddp must be a communicator, such as Gloo, Mpi or C10dBackend. One of your own "
                "needs rank, size, all_reduce, broadcast, all_gather and barrier.");

 public:
  /// In a `Stack`, each rank has one device.
  template <class Earlier>
  static constexpr bool can_follow = !capabilities_of<Earlier>().several_devices;

  /// What carries the tensors.
  [[nodiscard]] C& communicator() { return communicator_; }
  /// The index of this process among all.
  [[nodiscard]] int global_rank() const { return communicator_.rank(); }
  /// The number of processes.
  [[nodiscard]] int world_size() const { return communicator_.size(); }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const {
    if constexpr (requires { communicator_.local_rank(); }) {
      return communicator_.local_rank();
    } else {
      return global_rank();
    }
  }

  /// The GPU that the communicator serves, if it serves only one.
  [[nodiscard]] std::optional<int> device_index() const { return device_index_of(communicator_); }

  /// This rank's share of the data.
  template <class Source>
  DataShare<Source, C> prepare_dataloader(RunContext& run, Source& source, Stage stage) {
    const bool trains = stage == Stage::fit;
    return {source,
            communicator_,
            {.owner = name_,
             .divides = trains ? options_.shard_training_data : options_.shard_evaluation_data,
             .pads = trains || (run.options().lightning_compatible && stage != Stage::predict),
             .lockstep = trains,
             .limit = trains ? std::nullopt : evaluation_limit(run, stage, length_of(source)),
             .joins_outputs = stage == Stage::predict && !run.options().lightning_compatible}};
  }

  /// Waits for all ranks.
  void barrier(std::string_view name) {
    try {
      communicator_.barrier();
    } catch (const DistributedError& error) {
      throw DistributedError{fmt::format("{} [at the barrier '{}']", error.what(), name), error.rank()};
    }
  }

  /// The state that `source_rank` gave.
  State broadcast(const State& state, int source_rank) {
    return on_own_device(state, broadcast_state(communicator_, state, source_rank));
  }

  /// The states of all ranks.
  State::List all_gather(const State& state) {
    State::List states = all_gather_states(communicator_, state);
    for (State& each : states) each = on_own_device(state, each);
    return states;
  }

  /// The tensor, reduced over all ranks. Integers have an int64 sum and a float64 mean.
  at::Tensor reduce(const at::Tensor& tensor, Reduction reduction) {
    if (reduction == Reduction::min || reduction == Reduction::max) {
      const ReduceOp op = reduction == Reduction::min ? ReduceOp::min : ReduceOp::max;
      return all_reduced(communicator_, tensor, op).to(tensor.scalar_type());
    }
    at::Tensor result = all_reduced(communicator_, tensor, ReduceOp::sum);
    if (reduction == Reduction::mean) result = result.to(at::kDouble).div_(world_size());
    return tensor.is_floating_point() ? result.to(tensor.scalar_type()) : result;
  }

  /// Tells the other ranks, which would otherwise wait for this one.
  void on_exception(RunContext& /*run*/, const torch::nn::Module& /*module*/, const std::exception_ptr& exception) {
    if constexpr (requires { communicator_.abandon(""); }) {
      try {
        std::rethrow_exception(exception);
      } catch (const std::exception& error) {
        communicator_.abandon(first_line(error.what()));
      } catch (...) {
        communicator_.abandon("it threw something that is no std::exception");
      }
    }
  }

 protected:
  ProcessPerRank(std::string_view name, C communicator, const DdpOptions& options)
      : name_{name}, communicator_{std::move(communicator)}, options_{options} {
    if (!(options.bucket_cap_mb > 0) || options.bucket_cap_mb > 4096) {
      misconfigured("[{}] bucket_cap_mb must be above 0 and at most 4096, got {}.", name, options.bucket_cap_mb);
    }
  }

  template <class PerRun>
  PerRun begin_run(const RunContext& run, const torch::nn::Module& module) {
    const auto bucket_bytes = static_cast<std::int64_t>(std::ceil(options_.bucket_cap_mb * (1 << 20)));
    return {communicator_, run, module, bucket_bytes, options_.broadcast_buffers};
  }

 private:
  /// The batches that a fractional limit leaves of evaluation data. Lightning takes the fraction of each rank's share.
  [[nodiscard]] std::optional<std::int64_t> evaluation_limit(const RunContext& run, Stage stage,
                                                             std::optional<std::int64_t> length) const {
    const TrainerOptions& options = run.options();
    const auto of = [&]<Stage which>() -> std::optional<std::int64_t> {
      const Limit limit = options.*StageHooks<which>::limit;
      if (limit.count() || limit.is_all()) return std::nullopt;
      return apply_limit(length, limit, StageHooks<which>::limit_name, options);
    };
    if (!options_.shard_evaluation_data || options.lightning_compatible) return std::nullopt;
    if (stage == Stage::validate) return of.template operator()<Stage::validate>();
    return stage == Stage::test ? of.template operator()<Stage::test>() : of.template operator()<Stage::predict>();
  }

  /// A tensor arrives on the device of the one that this rank passed.
  static State on_own_device(const State& own, const State& received) {
    if (!own.is<at::Tensor>() || !received.is<at::Tensor>()) return received;
    return received.as<at::Tensor>().to(own.as<at::Tensor>().device());
  }

  std::string_view name_;
  C communicator_;
  DdpOptions options_;
};

}  // namespace detail
}  // namespace fulmen
