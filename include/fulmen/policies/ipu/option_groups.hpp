#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::ipu {

/// PopTorch's `Options.Training`.
class TrainingOptions : detail::ipu::Group {
 public:
  using Group::Group;

  /// How many micro-batches each replica runs for one update.
  TrainingOptions& gradient_accumulation(Count micro_batches);
  [[nodiscard]] std::int64_t gradient_accumulation() const;

  /// Whether an update takes the mean or the sum of its micro-batches' gradients.
  TrainingOptions& accumulation_and_replication_reduction_type(ReductionType type);
  [[nodiscard]] ReductionType accumulation_and_replication_reduction_type() const;

  /// When the mean divides. It changes only rounding, which the host model does not emulate.
  TrainingOptions& mean_accumulation_and_replication_reduction_strategy(MeanReductionStrategy strategy);

  /// Whether the loss scale follows the gradients, in half precision. It halves when more than 1e-7 of them exceed an
  /// eighth of float16's range, and otherwise doubles, within 2^-14 to 2^15.
  TrainingOptions& automatic_loss_scaling(bool enabled);
  [[nodiscard]] bool automatic_loss_scaling() const;

  /// Whether convolutions alternate their tiles. As in PopTorch, it replaces `partials_type`'s convolution options.
  TrainingOptions& convolution_dithering(bool enabled);

  /// This group's three keys.
  [[nodiscard]] nlohmann::json to_dict() const;

 private:
  static constexpr const char* reduction_key = "accumulation_and_replication_reduction_type";
  static constexpr const char* strategy_key = "meanAccumulationAndReplicationReductionStrategy";
};

/// PopTorch's `Options.Precision`.
class PrecisionOptions : detail::ipu::Group {
 public:
  using Group::Group;

  /// Whether an output or a gradient that is not finite throws `FloatingPointError`.
  PrecisionOptions& enable_floating_point_exceptions(bool enabled);
  /// What `enable_floating_point_exceptions` set.
  [[nodiscard]] bool floating_point_exceptions() const { return settings().has("enableFloatingPointChecks", true); }

  /// Whether an IPU rounds to float16 at random. The host model does not emulate it.
  PrecisionOptions& enable_stochastic_rounding(bool enabled);

  /// The type of partial sums. The host model does not emulate it.
  PrecisionOptions& partials_type(PartialsType type);

  /// Only warns, as in PopTorch 3.4.
  PrecisionOptions& half_float_casting(HalfFloatCastingBehavior /*ignored*/) { return obsolete("half_float_casting"); }

  /// Only warns, as in PopTorch 3.4.
  PrecisionOptions& running_statistics_always_float(bool /*ignored*/);

 private:
  PrecisionOptions& obsolete(std::string_view name);
};

/// PopTorch's `Options.Distributed`.
class DistributedOptions : detail::ipu::Group {
 public:
  using Group::Group;

  /// Which of how many processes this is. Each takes a contiguous block of the training calls, and evaluates all the
  /// data. The runtime must exchange their gradients, which the host model cannot.
  DistributedOptions& configure_process_id(Count process_id, Count num_processes);
  /// The index of this process.
  [[nodiscard]] std::int64_t process_id() const { return settings().get<std::int64_t>("distributed_process_id"); }
  /// The number of processes.
  [[nodiscard]] std::int64_t num_processes() const { return settings().get<std::int64_t>("num_distributed_processes"); }

  /// Makes this the only process.
  DistributedOptions& disable() { return configure_process_id(0, 1); }

  /// Reads the process count and this process's number from two environment variables.
  DistributedOptions& env_var_names(const std::string& num_processes, const std::string& process_id);

 private:
  static std::int64_t variable(const std::string& name, std::int64_t value);
};

/// Where an IPU keeps one kind of tensor. What is left out stays PopART's choice.
struct TensorLocationSettings {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<Count> min_elements_for_off_chip{};                    ///< smaller tensors stay on the chip
  std::optional<Count> min_elements_for_replicated_tensor_sharding{};  ///< smaller tensors are not sharded
  std::optional<bool> use_io_tiles_to_load{};                          ///< load through the I/O tiles
  std::optional<bool> use_io_tiles_to_store{};                         ///< store on the I/O tiles
  std::optional<bool> use_on_chip_storage{};                           ///< keep on the chip
  std::optional<bool> use_replicated_tensor_sharding{};                ///< give each replica a share
};

/// PopTorch's `Options.TensorLocations`. The host model only stores these.
class TensorLocationOptions : detail::ipu::Group {
 public:
  using Group::Group;

  /// How many tiles serve input and output.
  TensorLocationOptions& num_io_tiles(Count tiles);

  /// Where gradient accumulators live.
  TensorLocationOptions& accumulator_location(const TensorLocationSettings& where) { return set("accumulator", where); }
  /// Where activations live.
  TensorLocationOptions& activation_location(const TensorLocationSettings& where) { return set("activation", where); }
  /// Where the optimizer's state lives.
  TensorLocationOptions& optimizer_location(const TensorLocationSettings& where) { return set("optimizer", where); }
  /// Where weights live.
  TensorLocationOptions& weight_location(const TensorLocationSettings& where) { return set("weight", where); }

 private:
  TensorLocationOptions& set(const std::string& kind, const TensorLocationSettings& where);
};

/// PopTorch's `Options._Popart`: the backend's session options, by name.
class PopartOptions : detail::ipu::Group {
 public:
  using Group::Group;

  /// Stores any value. Only a real backend can tell whether it knows the key.
  PopartOptions& set(const std::string& key, nlohmann::json value);
};

}  // namespace fulmen::ipu
