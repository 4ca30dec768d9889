#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::detail::ipu {

/// A value as a Python literal. JSON's numbers and strings already are.
inline std::string python(const Json& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& item : value.items()) {
    parts.push_back((value.is_object() ? python(item.key()) + ": " : "") + python(item.value()));
  }
  return fmt::format(fmt::runtime(value.is_object() ? "{{{}}}" : "[{}]"), fmt::join(parts, ", "));
}

template <class Enum>
std::string python_enum(const Json& value) {
  constexpr Spelling names = spelling(Enum{});
  return fmt::format("poptorch.{}.{}", names.type, names.values.at(value.get<std::size_t>()));
}

/// Writes a call for each value that differs from its default, using only what PopTorch's own reader has in scope.
class ConfigWriter {
 public:
  explicit ConfigWriter(const Settings& settings) : values_(settings.values) {
    batching();
    placement(settings);
    groups();
    backend();
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] bool changed(const std::string& key) const {
    return values_.contains(key) && (!default_values().contains(key) || default_values().at(key) != values_.at(key));
  }

  void call(std::string_view setter, const std::vector<std::string>& arguments) {
    text_ += fmt::format("{}({})\n", setter, fmt::join(arguments, ", "));
  }

  void single(std::string_view setter, const std::string& key, std::string (*spell)(const Json&) = python) {
    if (changed(key)) call(setter, {spell(values_[key])});
  }

  void batching() {
    single("deviceIterations", "device_iterations");
    const Json& size = values_["input_group_size"];
    const Json& replicas = values_["replication_factor"];
    const bool divides = replicas.get<std::int64_t>() % size.get<std::int64_t>() == 0;
    if (!divides || replicas != 1) call("replicationFactor", {python(divides ? replicas : size)});
    if (changed("input_group_size") || changed("input_cgt")) {
      call("inputReplicaGrouping", {python(size), python_enum<CommGroupType>(values_["input_cgt"])});
    }
    if (!divides) call("replicationFactor", {python(replicas)});  // it was changed after the grouping
    if (changed("output_return_period") || values_["output_mode"] == Json(OutputMode::every_n)) {
      call("outputMode", {python_enum<OutputMode>(values_["output_mode"]), python(values_["output_return_period"])});
    } else {
      single("outputMode", "output_mode", python_enum<OutputMode>);
    }
    single("broadcastBuffers", "broadcast_buffers");
    single("randomSeed", "random_seed");
    for (const auto& anchor : values_["anchored_tensors"].items()) {
      const Json& mode = anchor.value()[2];
      call("anchorTensor", {python(anchor.key()), python(anchor.value()[0]),
                            mode.is_null() ? "None" : python_enum<OutputMode>(mode), python(anchor.value()[3])});
    }
  }

  void placement(const Settings& settings) {
    if (changed("execution_mode") || !settings.stages.empty()) {
      const std::string list = python(settings.stages);
      const auto kind = spelling(Execution{}).values.at(static_cast<std::size_t>(settings.execution()));
      call("setExecutionStrategy", {fmt::format("poptorch.{}({})", kind, list.substr(1, list.size() - 2))});
    }
    single("setAvailableMemoryProportion", "available_memory_proportion", [](const Json& shares) {
      Json named;
      for (const auto& share : shares.items()) named["IPU" + share.key()] = share.value();
      return python(named);
    });
    single("autoRoundNumIPUs", "auto_round_num_ipus");
    single("useOfflineIpuTarget", "ipu_version");
    if (changed("connection_type") || changed("ipu_version")) {
      call("connectionType", {python_enum<ConnectionType>(values_["connection_type"])});
    }
    single("useIpuId", "ipu_id");
    single("useIpuModel", "use_model");
    single("syncPattern", "sync_pattern", python_enum<SyncPattern>);
    single("logDir", "log_dir");
    single("maxRepeatLogs", "max_repeat_logs",
           [](const Json& lines) { return python(lines.get<std::uint64_t>() == no_log_limit ? Json() : lines); });
    single("modelName", "model_name");
  }

  void groups() {
    single("Training.gradientAccumulation", "gradient_accumulation");
    single("Training.accumulationAndReplicationReductionType", "accumulation_and_replication_reduction_type",
           python_enum<ReductionType>);
    single("Training.setMeanAccumulationAndReplicationReductionStrategy",
           "meanAccumulationAndReplicationReductionStrategy", python_enum<MeanReductionStrategy>);
    if (changed("num_distributed_processes")) {
      call("Distributed.configureProcessId",
           {python(values_["distributed_process_id"]), python(values_["num_distributed_processes"])});
    }
    single("TensorLocations.numIOTiles", "numIOTiles");
    single("TensorLocations.setAccumulatorLocation", "location_accumulator", location);
    single("TensorLocations.setActivationLocation", "location_activation", location);
    single("TensorLocations.setOptimizerLocation", "location_optimizer", location);
    single("TensorLocations.setWeightLocation", "location_weight", location);
  }

  static std::string location(const Json& where) {
    std::string text = "poptorch.TensorLocationSettings()";
    for (const auto& [key, value] : where.get_ref<const Json::object_t&>()) {
      text += fmt::format(".{}({})", key == "onChip" ? "useOnChipStorage" : key,
                          python(key.starts_with("min") ? value : Json(value != 0)));
    }
    return text;
  }

  /// A switch with a setter of its own is written with it. The rest go by key, as `setPartialsType` must: its
  /// argument needs `torch`, which PopTorch's reader does not have in scope.
  void backend() {
    const Json switches{{"automaticLossScalingSettings.enabled", "Training.setAutomaticLossScaling"},
                        {"enableFloatingPointChecks", "Precision.enableFloatingPointExceptions"},
                        {"enableStableNorm", "enableStableNorm"},
                        {"enableStochasticRounding", "Precision.enableStochasticRounding"},
                        {"instrumentWithHardwareCycleCounter", "logCycleCount"}};
    for (const auto& [key, value] : values_.get_ref<const Json::object_t&>()) {
      if (is_poptorch_key(key) || !changed(key)) continue;
      if (switches.contains(key) && value.is_boolean()) {
        call(switches.at(key).get<std::string>(), {python(value)});
      } else if (key == "syntheticDataMode" && (value == 0 || value == 2)) {
        call("enableSyntheticData", {python(value == 2)});
      } else {
        call("_Popart.set", {python(key), python(value)});
      }
    }
  }

  Json values_;
  std::string text_;
};

}  // namespace fulmen::detail::ipu
