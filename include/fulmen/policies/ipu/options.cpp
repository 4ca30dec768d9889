#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/policies/ipu/config/reader.hpp>
#include <fulmen/policies/ipu/config/writer.hpp>
#include <fulmen/policies/ipu/options.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::ipu {

ConfigFileError::ConfigFileError(std::string_view source, std::int64_t line, std::string_view cause,
                                 std::string_view text)
    : MisconfigurationError{detail::printable(fmt::format("{}:{}: {} In: {:.120}", source, line, cause, text))},
      line_{line} {}

Options::Options() {
  distributed.env_var_names("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK");
  if (const auto path = detail::environment_variable("POPTORCH_CACHE_DIR"); !path.empty())
    enable_executable_caching(path);
  if (const auto json = detail::environment_variable("POPTORCH_DEFAULT_OPTIONS"); !json.empty())
    detail::ipu::apply_json(*this, json);
}

Options::Options(const Options& other) : settings_{other.settings_} {}

Options& Options::operator=(const Options& other) {  // NOLINT(cert-oop54-cpp): its one member takes self-assignment
  settings_ = other.settings_;
  return *this;
}

Options& Options::input_replica_grouping(Count size, CommGroupType type) {
  if (type == CommGroupType::no_grouping) return input_replica_grouping(1, CommGroupType::consecutive);
  if (type == CommGroupType::all) refuse("input_replica_grouping takes Consecutive, Orthogonal or NoGrouping, got All");
  if (size < 1 || replication_factor() % size != 0) {
    refuse(fmt::format("input_group_size must divide replication_factor ({}), got {}", replication_factor(), size));
  }
  return set({{"input_cgt", type}, {"input_group_size", std::int64_t{size}}});
}

Options& Options::output_mode(OutputMode mode, std::optional<Count> period) {
  if (mode == OutputMode::every_n && period.value_or(0) < 1) refuse("output_mode EveryN needs a period of at least 1");
  return set({{"output_mode", mode}, {"output_return_period", std::int64_t{period.value_or(1)}}});
}

std::int64_t Options::output_return_period() const { return settings_.get<std::int64_t>("output_return_period"); }

Options& Options::random_seed(Count seed) {
  set({{"random_seed", std::int64_t{seed}}});
  settings_.pending_seed = seed;
  return publish_seed();
}

std::optional<std::int64_t> Options::random_seed() const {
  if (!settings_.values.contains("random_seed")) return std::nullopt;
  return settings_.get<std::int64_t>("random_seed");
}

Options& Options::anchor_tensor(const std::string& short_name, const std::string& long_name,
                                std::optional<OutputMode> mode, Count period) {
  if (mode != OutputMode::every_n) period = 1;
  if (period < 1) refuse(fmt::format("anchor_tensor's period must be at least 1, got {}", period));
  auto anchors = settings_.values.at("anchored_tensors");
  anchors[short_name] = {long_name, !mode, mode ? nlohmann::json(*mode) : nlohmann::json(), std::int64_t{period}};
  return set({{"anchored_tensors", std::move(anchors)}});
}

Options& Options::execution_strategy(Execution execution, std::vector<std::string> stages) {
  const bool phased = execution >= Execution::serial_phased;
  if (phased && stages.empty()) refuse("a phased execution_strategy needs the name of each phase's block");
  if (std::set(stages.begin(), stages.end()).size() != stages.size() || !detail::ipu::is_writable(stages)) {
    refuse("execution_strategy needs a different UTF-8 name for each stage");
  }
  set({{"execution_mode", std::min(execution, Execution::serial_phased)}});
  settings_.values.erase("serial_phases_execution");
  if (phased) set({{"serial_phases_execution", execution == Execution::serial_phased}});
  settings_.stages = std::move(stages);
  return *this;
}

Options& Options::available_memory_proportion(const std::map<std::int64_t, double>& proportions) {
  auto dict = nlohmann::json::object();
  for (const auto& [ipu, share] : proportions) {
    const bool valid = ipu >= 0 && share >= 0 && share <= 1;
    if (!valid) refuse(fmt::format("available_memory_proportion must be from 0 to 1, got {} for IPU{}", share, ipu));
    dict[std::to_string(ipu)] = share;
  }
  return set({{"available_memory_proportion", std::move(dict)}});
}

Options& Options::use_offline_ipu_target(Count version) {
  if (version != 1 && version != 2 && version != 21)
    refuse(fmt::format("ipu_version must be 1, 2 or 21, got {}", version));
  if (settings_.values.contains("ipu_id") || settings_.has("use_model", true)) refuse(offline_conflict);
  return set({{"connection_type", ConnectionType::never}, {"ipu_version", std::int64_t{version}}});
}

Options& Options::use_ipu_id(Count id) {
  if (id < 0) refuse(fmt::format("ipu_id must be at least 0, got {}", id));
  if (settings_.values.contains("ipu_version")) refuse(offline_conflict);
  return set({{"ipu_id", std::int64_t{id}}});
}

Options& Options::use_ipu_model(bool enabled) {
  if (enabled && settings_.values.contains("ipu_version")) refuse(offline_conflict);
  return set({{"use_model", enabled}});
}

Options& Options::max_repeat_logs(std::optional<Count> lines) {
  if (lines && *lines < 0) refuse(fmt::format("max_repeat_logs must be at least 0, got {}", *lines));
  return set({{"max_repeat_logs", lines ? static_cast<std::uint64_t>(*lines) : detail::ipu::no_log_limit}});
}

Options& Options::enable_executable_caching(const std::optional<std::filesystem::path>& folder) {
  if (!folder) return set({{"enableEngineCaching", false}});
  return set({{"cachePath", folder->string()}, {"enableEngineCaching", true}});
}

Options& Options::enable_profiling(const std::filesystem::path& folder) {
  auto engine = settings_.values.value("engineOptions", nlohmann::json());
  if (!engine.is_object()) engine = nlohmann::json::object();
  engine.update(
      {{"autoReport.all", "true"}, {"autoReport.directory", folder.string()}, {"debug.allowOutOfMemory", "true"}});
  return set({{"engineOptions", std::move(engine)}});
}

Options& Options::load_from_file(const std::filesystem::path& path) {
  return load(detail::ipu::read_config(path), path.string());
}

Options& Options::load(std::string_view text, std::string_view source) {
  Options draft = *this;
  draft.settings_.draft = true;
  detail::ipu::apply_config(draft, text, source);
  draft.settings_.draft = false;
  *this = draft;
  return publish_seed();
}

std::string Options::to_config() const { return detail::ipu::ConfigWriter{settings_}.text(); }

void Options::save_to_file(const std::filesystem::path& path) const { detail::write_text_file(path, to_config()); }

const nlohmann::json& Options::to_dict() const {
  if (output_mode() == OutputMode::default_) {
    refuse("to_dict needs an output_mode other than Default. Set one, or export a stage model's options");
  }
  return settings_.values;
}

Options Options::clone() const {
  Options copy = *this;
  copy.settings_.frozen = false;
  return copy;
}

void Options::refuse(std::string_view cause) { detail::misconfigured("[ipu::Options] {}.", cause); }

Options& Options::set(const nlohmann::json::object_t& entries) {
  settings_.set(entries);
  return *this;
}

Options& Options::set_positive(const std::string& key, std::int64_t value) {
  settings_.set_positive(key, value);
  return *this;
}

Options& Options::publish_seed() {
  if (settings_.draft) return *this;
  const auto seed = std::exchange(settings_.pending_seed, std::nullopt);
  if (seed) seed_everything(static_cast<std::uint64_t>(*seed));
  return *this;
}

}  // namespace fulmen::ipu
