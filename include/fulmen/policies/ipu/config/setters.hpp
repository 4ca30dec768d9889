#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/config/arguments.hpp>
#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/policies/ipu/options.hpp>

// The setters that a config file may call. First come readers for arguments that are more than a literal or an enum.

namespace fulmen::detail::ipu {

/// The calls in `poptorch.Type(...).method(...)`, from the constructor on.
inline std::span<const Link> construction(const Arguments& arguments) {
  const std::span<const Link> chain = arguments.at(0).chain;
  return chain.subspan(!chain.empty() && chain[0].name == "poptorch" && !chain[0].called ? 1 : 0);
}

inline TensorLocationSettings tensor_location(const Arguments& arguments) {
  const auto calls = construction(arguments);
  if (calls.empty() || calls[0].name != "TensorLocationSettings" || !calls[0].arguments.empty() ||
      !std::ranges::all_of(calls, &Link::called)) {
    arguments.mismatch(0, "poptorch.TensorLocationSettings() and calls on it");
  }
  TensorLocationSettings where;
  for (const Link& call : calls.subspan(1)) {
    const auto size = [&] { return Arguments{call, {"min_elements"}}.whole(0); };
    const auto use = [&]() -> std::optional<bool> {
      const Arguments flag{call, {"use"}};
      return flag.given(0) && flag.is_none(0) ? std::nullopt : std::optional{flag.flag_or_true(0)};
    };
    if (call.name == "minElementsForOffChip") {
      where.min_elements_for_off_chip = size();
    } else if (call.name == "minElementsForReplicatedTensorSharding") {
      where.min_elements_for_replicated_tensor_sharding = size();
    } else if (call.name == "useIOTilesToLoad") {
      where.use_io_tiles_to_load = use();
    } else if (call.name == "useIOTilesToStore") {
      where.use_io_tiles_to_store = use();
    } else if (call.name == "useOnChipStorage") {
      where.use_on_chip_storage = use();
    } else if (call.name == "useReplicatedTensorSharding") {
      where.use_replicated_tensor_sharding = use();
    } else {
      misconfigured("TensorLocationSettings has no method {}.", call.name);
    }
  }
  return where;
}

inline std::pair<Execution, std::vector<std::string>> execution_strategy(const Arguments& arguments) {
  constexpr auto kinds = spelling(Execution{}).values;
  const auto calls = construction(arguments);
  const auto index = std::ranges::find(kinds, calls.size() == 1 ? calls[0].name : "?") - kinds.begin();
  const auto names_block = [](const Argument& stage) { return stage.literal.is_string() && stage.keyword.empty(); };
  if (index == std::ssize(kinds) || !calls[0].called || !std::ranges::all_of(calls[0].arguments, names_block)) {
    arguments.mismatch(
        0,
        R"(a strategy with a block's name for each stage, as in poptorch.ShardedExecution("a", "b"); AutoStage and Stage are not supported)");
  }
  std::vector<std::string> stages;
  for (const Argument& stage : calls[0].arguments) stages.push_back(stage.literal.get<std::string>());
  return {static_cast<Execution>(index), std::move(stages)};
}

inline std::map<std::int64_t, double> memory_proportions(const Arguments& arguments) {
  constexpr auto wanted = R"(a dictionary such as {"IPU0": 0.35})";
  if (!arguments.at(0).literal.is_object()) arguments.mismatch(0, wanted);
  std::map<std::int64_t, double> proportions;
  for (const auto& [key, share] : arguments.literal(0).get_ref<const Json::object_t&>()) {
    if (!key.starts_with("IPU") || !share.is_number()) arguments.mismatch(0, wanted);
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(key.data() + 3, key.data() + key.size(), index);
    if (error != std::errc{} || end != key.data() + key.size()) arguments.mismatch(0, wanted);
    proportions[index] = share.get<double>();
  }
  return proportions;
}

inline PartialsType partials_type(const Arguments& arguments) {
  const std::string name = arguments.name(0);
  if (name == "half" || name == "float16") return PartialsType::float16;
  if (name == "float" || name == "float32") return PartialsType::float32;
  arguments.mismatch(0, "torch.float or torch.half");
}

/// A setter as Python names it and its parameters, and the C++ call that it stands for.
struct Setter {
  std::string_view name;
  std::vector<std::string_view> parameters;
  void (*apply)(Options& options, const Arguments& arguments);
};

/// PopTorch's setters that have no meaning here, and why.
inline constexpr auto refused_setters = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Jit.traceModel", "it chooses how a Python model is turned into a graph"},
    {"_Popart.setEngineOptions", "it goes to Poplar's engine, which fulmen does not drive"},
    {"_Popart.setPatterns", "it chooses PopART's graph rewrites, which fulmen does not run"},
    {"appendToLocationExcludes", "it hides Python files from a graph's debug information"},
    {"disableModuleNamescope", "it changes the names that PopTorch takes from Python modules"},
    {"loadFromFile", "a config file cannot load another. Load both from your program"},
    {"sourceLocationExcludes", "it hides Python files from a graph's debug information"},
    {"updatableNamedBuffers", "it serves copyNamedBuffersToDevice, which fulmen does not have"},
});

/// Everything that a config file may call.
inline const std::vector<Setter>& setters() {
  using O = Options&;
  using A = const Arguments&;
  constexpr auto output_mode = [](O o, A a) {
    o.output_mode(a.choice<OutputMode>(0), a.has_value(1) ? std::optional<Count>{a.whole(1)} : std::nullopt);
  };
  constexpr auto only_for_python = [](O, A a) { static_cast<void>(a.flag_or_true(0)); };  // what PopTorch prints
  // clang-format off
  static const std::vector<Setter> table{
    {"anchorMode", {"anchor_mode", "anchor_return_period"}, output_mode},
    {"anchorTensor", {"short_name", "long_name", "output_mode", "output_return_period"}, [](O o, A a) {
       const auto mode = a.has_value(2) ? std::optional{a.choice<OutputMode>(2)} : std::nullopt;
       o.anchor_tensor(a.text(0), a.text(1), mode, a.has_value(3) ? a.whole(3) : 1); }},
    {"autoRoundNumIPUs", {"auto_round_num_ipus"}, [](O o, A a) { o.auto_round_num_ipus(a.flag_or_true(0)); }},
    {"broadcastBuffers", {"broadcast_buffers"}, [](O o, A a) { o.broadcast_buffers(a.flag_or_true(0)); }},
    {"connectionType", {"connection_type"}, [](O o, A a) { o.connection_type(a.choice<ConnectionType>(0)); }},
    {"deviceIterations", {"device_iterations"}, [](O o, A a) { o.device_iterations(a.whole(0)); }},
    {"enableExecutableCaching", {"path"}, [](O o, A a) {
       o.enable_executable_caching(a.is_none(0) ? std::nullopt : std::optional{a.text(0)}); }},
    {"enableProfiling", {"profile_dir"}, [](O o, A a) { o.enable_profiling(a.has_value(0) ? a.text(0) : "."); }},
    {"enableStableNorm", {"enabled"}, [](O o, A a) { o.enable_stable_norm(a.flag(0)); }},
    {"enableSyntheticData", {"enabled"}, [](O o, A a) { o.enable_synthetic_data(a.flag(0)); }},
    {"inputReplicaGrouping", {"input_group_size", "input_group_type"}, [](O o, A a) {
       o.input_replica_grouping(a.whole(0), a.choice<CommGroupType>(1)); }},
    {"logCycleCount", {"log_cycle_count"}, [](O o, A a) { o.log_cycle_count(a.flag(0)); }},
    {"logDir", {"log_dir"}, [](O o, A a) { o.log_dir(a.text(0)); }},
    {"maxRepeatLogs", {"max_lines"}, [](O o, A a) {
       o.max_repeat_logs(a.is_none(0) ? std::nullopt : std::optional<Count>{a.whole(0)}); }},
    {"modelName", {"name"}, [](O o, A a) { o.model_name(a.text(0)); }},
    {"outputMode", {"output_mode", "output_return_period"}, output_mode},
    {"randomSeed", {"random_seed"}, [](O o, A a) { o.random_seed(a.whole(0)); }},
    {"relaxOptimizerAttributesChecks", {"relax"}, only_for_python},
    {"replicationFactor", {"replication_factor"}, [](O o, A a) { o.replication_factor(a.whole(0)); }},
    {"setAvailableMemoryProportion", {"available_memory_proportion"}, [](O o, A a) {
       o.available_memory_proportion(memory_proportions(a)); }},
    {"setExecutionStrategy", {"strategy"}, [](O o, A a) {
       auto [execution, stages] = execution_strategy(a);
       o.execution_strategy(execution, std::move(stages)); }},
    {"showCompilationProgressBar", {"show"}, only_for_python},
    {"syncPattern", {"sync_pattern"}, [](O o, A a) { o.sync_pattern(a.choice<SyncPattern>(0)); }},
    {"useIpuId", {"ipu_id"}, [](O o, A a) { o.use_ipu_id(a.whole(0)); }},
    {"useIpuModel", {"use_model"}, [](O o, A a) { o.use_ipu_model(a.flag(0)); }},
    {"useOfflineIpuTarget", {"ipu_version"}, [](O o, A a) { o.use_offline_ipu_target(a.given(0) ? a.whole(0) : 2); }},

    {"Distributed.configureProcessId", {"process_id", "num_processes"}, [](O o, A a) {
       o.distributed.configure_process_id(a.whole(0), a.whole(1)); }},
    {"Distributed.disable", {}, [](O o, A) { o.distributed.disable(); }},
    {"Distributed.setEnvVarNames", {"var_num_processes", "var_process_id"}, [](O o, A a) {
       o.distributed.env_var_names(a.text(0), a.text(1)); }},

    {"Precision.enableFloatingPointExceptions", {"enabled"}, [](O o, A a) {
       o.precision.enable_floating_point_exceptions(a.flag(0)); }},
    {"Precision.enableStochasticRounding", {"enabled"}, [](O o, A a) {
       o.precision.enable_stochastic_rounding(a.flag(0)); }},
    {"Precision.halfFloatCasting", {"half_float_casting"}, [](O o, A a) {
       o.precision.half_float_casting(a.choice<HalfFloatCastingBehavior>(0)); }},
    {"Precision.runningStatisticsAlwaysFloat", {"value"}, [](O o, A a) {
       o.precision.running_statistics_always_float(a.flag(0)); }},
    {"Precision.setPartialsType", {"dtype"}, [](O o, A a) { o.precision.partials_type(partials_type(a)); }},

    {"TensorLocations.numIOTiles", {"num_tiles"}, [](O o, A a) { o.tensor_locations.num_io_tiles(a.whole(0)); }},
    {"TensorLocations.setAccumulatorLocation", {"location"}, [](O o, A a) {
       o.tensor_locations.accumulator_location(tensor_location(a)); }},
    {"TensorLocations.setActivationLocation", {"location"}, [](O o, A a) {
       o.tensor_locations.activation_location(tensor_location(a)); }},
    {"TensorLocations.setOptimizerLocation", {"location"}, [](O o, A a) {
       o.tensor_locations.optimizer_location(tensor_location(a)); }},
    {"TensorLocations.setWeightLocation", {"location"}, [](O o, A a) {
       o.tensor_locations.weight_location(tensor_location(a)); }},

    {"Training.accumulationAndReplicationReductionType", {"reduction_type"}, [](O o, A a) {
       o.training.accumulation_and_replication_reduction_type(a.choice<ReductionType>(0)); }},
    {"Training.gradientAccumulation", {"gradient_accumulation"}, [](O o, A a) {
       o.training.gradient_accumulation(a.whole(0)); }},
    {"Training.setAutomaticLossScaling", {"enabled"}, [](O o, A a) { o.training.automatic_loss_scaling(a.flag(0)); }},
    {"Training.setConvolutionDithering", {"enabled"}, [](O o, A a) { o.training.convolution_dithering(a.flag(0)); }},
    {"Training.setMeanAccumulationAndReplicationReductionStrategy", {"mean_reduction_strategy"}, [](O o, A a) {
       o.training.mean_accumulation_and_replication_reduction_strategy(a.choice<MeanReductionStrategy>(0)); }},

    {"_Popart.set", {"key", "value"}, [](O o, A a) { o.popart.set(a.text(0), a.literal(1)); }},
  };
  // clang-format on
  return table;
}

}  // namespace fulmen::detail::ipu
