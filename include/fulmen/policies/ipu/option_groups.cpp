#include <charconv>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/policies/ipu/option_groups.hpp>

namespace fulmen::ipu {

TrainingOptions& TrainingOptions::gradient_accumulation(Count micro_batches) {
  settings().set_positive("gradient_accumulation", micro_batches);
  return *this;
}

std::int64_t TrainingOptions::gradient_accumulation() const {
  return settings().get<std::int64_t>("gradient_accumulation");
}

TrainingOptions& TrainingOptions::accumulation_and_replication_reduction_type(ReductionType type) {
  if (type == ReductionType::no_reduction) {
    detail::misconfigured("[ipu::Options] {} must be Mean or Sum, got NoReduction.", reduction_key);
  }
  settings().set(reduction_key, type);
  return *this;
}

ReductionType TrainingOptions::accumulation_and_replication_reduction_type() const {
  return settings().get<ReductionType>(reduction_key);
}

TrainingOptions& TrainingOptions::mean_accumulation_and_replication_reduction_strategy(MeanReductionStrategy strategy) {
  settings().set(strategy_key, strategy);
  return *this;
}

TrainingOptions& TrainingOptions::automatic_loss_scaling(bool enabled) {
  settings().set("automaticLossScalingSettings.enabled", enabled);
  return *this;
}

bool TrainingOptions::automatic_loss_scaling() const {
  return settings().has("automaticLossScalingSettings.enabled", true);
}

TrainingOptions& TrainingOptions::convolution_dithering(bool enabled) {
  settings().set("convolutionOptions", {{"enableConvDithering", enabled ? "true" : "false"}});
  return *this;
}

nlohmann::json TrainingOptions::to_dict() const {
  nlohmann::json dict;
  for (const char* key : {"gradient_accumulation", reduction_key, strategy_key}) dict[key] = settings().values.at(key);
  return dict;
}

PrecisionOptions& PrecisionOptions::enable_floating_point_exceptions(bool enabled) {
  settings().set("enableFloatingPointChecks", enabled);
  return *this;
}

PrecisionOptions& PrecisionOptions::enable_stochastic_rounding(bool enabled) {
  settings().set("enableStochasticRounding", enabled);
  return *this;
}

PrecisionOptions& PrecisionOptions::partials_type(PartialsType type) {
  const char* name = type == PartialsType::float16 ? "half" : "float";
  settings().set({{"convolutionOptions", {{"partialsType", name}}}, {"partialsTypeMatMuls", name}});
  return *this;
}

PrecisionOptions& PrecisionOptions::running_statistics_always_float(bool /*ignored*/) {
  return obsolete("running_statistics_always_float");
}

PrecisionOptions& PrecisionOptions::obsolete(std::string_view name) {
  warn(fmt::format("[ipu::Options] {} has no effect in PopTorch 3.4. Cast the tensors in the model instead.", name));
  return *this;
}

DistributedOptions& DistributedOptions::configure_process_id(Count process_id, Count num_processes) {
  if (process_id < 0 || process_id >= num_processes) {
    detail::misconfigured("[ipu::Options] process_id must be from 0 to num_processes - 1, got {} of {}.", process_id,
                          num_processes);
  }
  settings().set({{"distributed_process_id", std::int64_t{process_id}},
                  {"num_distributed_processes", std::int64_t{num_processes}}});
  return *this;
}

DistributedOptions& DistributedOptions::env_var_names(const std::string& num_processes, const std::string& process_id) {
  return configure_process_id(variable(process_id, 0), variable(num_processes, 1));
}

std::int64_t DistributedOptions::variable(const std::string& name, std::int64_t value) {
  const std::string text = detail::environment_variable(name.c_str());
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (!text.empty() && (error != std::errc{} || end != text.data() + text.size())) {
    detail::misconfigured("[ipu::Options] the variable {} must hold a whole number, got '{}'.", name, text);
  }
  return value;
}

TensorLocationOptions& TensorLocationOptions::num_io_tiles(Count tiles) {
  if (tiles < 32 || tiles > 192 || tiles % 2 != 0) {
    detail::misconfigured("[ipu::Options] num_io_tiles must be even and from 32 to 192, got {}.", tiles);
  }
  settings().set("numIOTiles", std::int64_t{tiles});
  return *this;
}

TensorLocationOptions& TensorLocationOptions::set(const std::string& kind, const TensorLocationSettings& where) {
  auto dict = nlohmann::json::object();
  const auto put = [&](const char* key, const auto& value) {
    if (!value) return;
    const auto number = static_cast<std::int64_t>(*value);
    if (number < 0) detail::misconfigured("[ipu::Options] {} must be at least 0, got {}.", key, number);
    dict[key] = number;
  };
  put("minElementsForOffChip", where.min_elements_for_off_chip);
  put("minElementsForReplicatedTensorSharding", where.min_elements_for_replicated_tensor_sharding);
  put("onChip", where.use_on_chip_storage);
  put("useIOTilesToLoad", where.use_io_tiles_to_load);
  put("useIOTilesToStore", where.use_io_tiles_to_store);
  put("useReplicatedTensorSharding", where.use_replicated_tensor_sharding);
  settings().set("location_" + kind, std::move(dict));
  return *this;
}

PopartOptions& PopartOptions::set(const std::string& key, nlohmann::json value) {
  if (detail::ipu::is_poptorch_key(key)) {
    detail::misconfigured("[ipu::Options] {} is not an option of PopART's. Use its own setter.", key);
  }
  settings().set(key, std::move(value));
  return *this;
}

}  // namespace fulmen::ipu
