#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::detail::ipu {

const Json& default_values() {
  static const Json values{{"accumulation_and_replication_reduction_type", ReductionType::mean},
                           {"anchored_tensors", Json::object()},
                           {"auto_round_num_ipus", false},
                           {"available_memory_proportion", Json::object()},
                           {"broadcast_buffers", true},
                           {"connection_type", ConnectionType::always},
                           {"device_iterations", 1},
                           {"distributed_process_id", 0},
                           {"execution_mode", 0},
                           {"gradient_accumulation", 1},
                           {"input_cgt", CommGroupType::consecutive},
                           {"input_group_size", 1},
                           {"instrumentWithHardwareCycleCounter", false},
                           {"log_dir", "."},
                           {"max_repeat_logs", 4},
                           {"meanAccumulationAndReplicationReductionStrategy", MeanReductionStrategy::post},
                           {"num_distributed_processes", 1},
                           {"output_mode", OutputMode::default_},
                           {"output_return_period", 1},
                           {"rearrangeAnchorsOnHost", false},
                           {"replication_factor", 1},
                           {"sync_pattern", SyncPattern::full}};
  return values;
}

bool is_poptorch_key(std::string_view key) {
  constexpr auto absent_at_first = std::to_array<std::string_view>(
      {"ipu_id", "ipu_version", "location_accumulator", "location_activation", "location_optimizer", "location_weight",
       "model_name", "numIOTiles", "random_seed", "serial_phases_execution", "use_model"});
  if (key == "instrumentWithHardwareCycleCounter" || key == "rearrangeAnchorsOnHost") return false;
  return default_values().contains(key) || std::ranges::count(absent_at_first, key) > 0;
}

bool is_writable(const Json& value, int depth) {
  if (value.is_number_float()) return std::isfinite(value.get<double>());
  if (value.is_string()) {  // only invalid UTF-8 tells these two handlers apart
    return value.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
           value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  if (!value.is_structured()) return !value.is_binary();
  if (depth >= max_nesting) return false;
  bool writable = true;
  for (const auto& item : value.items()) writable &= is_writable(item.key()) && is_writable(item.value(), depth + 1);
  return writable;
}

void Settings::set(const Json::object_t& entries) {
  for (const auto& [key, value] : entries) {
    if (frozen) misconfigured("[ipu::Options] cannot set {}: these options are frozen. Change a clone().", key);
    if (!is_writable(key) || !is_writable(value)) {
      misconfigured("[ipu::Options] {} takes UTF-8 text and finite numbers, nested less than {} deep.", key,
                    max_nesting);
    }
  }
  for (const auto& [key, value] : entries) values[key] = value;
}

void Settings::set(const std::string& key, Json value) { set({{key, std::move(value)}}); }

void Settings::set_positive(const std::string& key, std::int64_t value) {
  OptionChecks{"ipu::Options"}.at_least(key, value, 1);
  set(key, value);
}

Execution Settings::execution() const {
  return has("serial_phases_execution", false) ? Execution::parallel_phased : get<Execution>("execution_mode");
}

}  // namespace fulmen::detail::ipu
