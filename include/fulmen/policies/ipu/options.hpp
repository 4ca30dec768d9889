#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/policies/ipu/option_groups.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::ipu {

/// A line of a config file cannot be applied. The message holds the file's name, the line's number and its text.
class ConfigFileError : public MisconfigurationError {
 public:
  ConfigFileError(std::string_view source, std::int64_t line, std::string_view cause, std::string_view text);

  /// The line, counted from 1 as an editor does.
  [[nodiscard]] std::int64_t line() const noexcept { return line_; }

 private:
  std::int64_t line_;
};

/// `poptorch.Options`: how a model is compiled for IPUs and run on them. Setters chain, and one that throws changes
/// nothing. Called without arguments, a setter's name reads the value.
class Options {
  detail::ipu::Settings settings_;

 public:
  DistributedOptions distributed{settings_};          ///< several processes
  PopartOptions popart{settings_};                    ///< the backend's own options
  PrecisionOptions precision{settings_};              ///< number formats
  TensorLocationOptions tensor_locations{settings_};  ///< where tensors live
  TrainingOptions training{settings_};                ///< accumulation and loss scaling

  /// PopTorch's defaults, then what it too takes from the environment: Open MPI's rank and size, `POPTORCH_CACHE_DIR`
  /// and `POPTORCH_DEFAULT_OPTIONS`.
  Options();
  Options(const Options& other);
  Options& operator=(const Options& other);
  ~Options() = default;

  /// How many iterations, each with its own update, one call runs.
  Options& device_iterations(Count iterations) { return set_positive("device_iterations", iterations); }
  [[nodiscard]] std::int64_t device_iterations() const { return settings_.get<std::int64_t>("device_iterations"); }

  /// How many copies of the model work side by side.
  Options& replication_factor(Count replicas) { return set_positive("replication_factor", replicas); }
  [[nodiscard]] std::int64_t replication_factor() const { return settings_.get<std::int64_t>("replication_factor"); }

  /// Gives each group of `size` replicas the same rows.
  Options& input_replica_grouping(Count size, CommGroupType type);
  /// The replicas that share their rows.
  [[nodiscard]] std::int64_t input_group_size() const { return settings_.get<std::int64_t>("input_group_size"); }
  /// Which replicas those are.
  [[nodiscard]] CommGroupType input_group_type() const { return settings_.get<CommGroupType>("input_cgt"); }

  /// Which outputs a call returns. `every_n` needs a period; other modes store one and ignore it.
  Options& output_mode(OutputMode mode, std::optional<Count> period = {});
  [[nodiscard]] OutputMode output_mode() const { return settings_.get<OutputMode>("output_mode"); }
  /// The period that `output_mode` was given.
  [[nodiscard]] std::int64_t output_return_period() const;

  /// Whether replicas share their buffers, which must then stay constant.
  Options& broadcast_buffers(bool shared) { return set({{"broadcast_buffers", shared}}); }
  [[nodiscard]] bool broadcast_buffers() const { return settings_.get<bool>("broadcast_buffers"); }

  /// Seeds the device's generator and, at once, LibTorch's. Each training call gets numbers of its own, which a resumed
  /// run repeats; in evaluation they follow from `batch_idx`. The host model draws through LibTorch's global generator,
  /// so no other thread may draw during a call.
  Options& random_seed(Count seed);
  [[nodiscard]] std::optional<std::int64_t> random_seed() const;

  /// Whether normal noise replaces floating inputs, and zeros the others.
  Options& enable_synthetic_data(bool enabled) { return set({{"syntheticDataMode", enabled ? 2 : 0}}); }

  /// Whether an IPU normalises by its slower, stabler method. The host model does not emulate it.
  Options& enable_stable_norm(bool enabled) { return set({{"enableStableNorm", enabled}}); }

  /// Asks for an extra output by its PopART name. Without a mode it follows the model's.
  Options& anchor_tensor(const std::string& short_name, const std::string& long_name,
                         std::optional<OutputMode> mode = {}, Count period = 1);

  /// Whether hardware reserves the next power of two IPUs instead of refusing another number.
  Options& auto_round_num_ipus(bool enabled) { return set({{"auto_round_num_ipus", enabled}}); }

  /// How one replica is spread over IPUs, with the name of each stage's or phase's block.
  Options& execution_strategy(Execution execution, std::vector<std::string> stages = {});
  [[nodiscard]] Execution execution_strategy() const { return settings_.execution(); }
  /// The names that `execution_strategy` was given.
  [[nodiscard]] const std::vector<std::string>& stages() const { return settings_.stages; }

  /// The share of each IPU's memory, by its index, that temporaries may take.
  Options& available_memory_proportion(const std::map<std::int64_t, double>& proportions);

  /// When to attach. With `never` a model compiles and refuses to run.
  Options& connection_type(ConnectionType type) { return set({{"connection_type", type}}); }
  [[nodiscard]] ConnectionType connection_type() const { return settings_.get<ConnectionType>("connection_type"); }

  /// Compiles for a generation of IPU without attaching to one.
  Options& use_offline_ipu_target(Count version = 2);

  /// The device to attach to.
  Options& use_ipu_id(Count id);

  /// Whether Poplar uses its own simulator, which is not fulmen's host model.
  Options& use_ipu_model(bool enabled);

  /// Which IPUs synchronise together.
  Options& sync_pattern(SyncPattern pattern) { return set({{"sync_pattern", pattern}}); }

  /// Where PopTorch writes its logs.
  Options& log_dir(const std::filesystem::path& folder) { return set({{"log_dir", folder.string()}}); }

  /// How often PopTorch repeats a log line; `std::nullopt` is no limit.
  Options& max_repeat_logs(std::optional<Count> lines);

  /// The model's name in reports.
  Options& model_name(const std::string& name) { return set({{"model_name", name}}); }

  /// Where compiled executables are kept; `std::nullopt` keeps none.
  Options& enable_executable_caching(const std::optional<std::filesystem::path>& folder);

  /// Asks Poplar for its reports.
  Options& enable_profiling(const std::filesystem::path& folder = ".");

  /// Whether hardware counts its cycles.
  Options& log_cycle_count(bool enabled) { return set({{"instrumentWithHardwareCycleCounter", enabled}}); }

  /// Applies a PopTorch config file on top of the present values: all of it or, on `ConfigFileError`, none.
  Options& load_from_file(const std::filesystem::path& path);

  /// The same for a config file's text. Errors call it `source`.
  Options& load(std::string_view text, std::string_view source = "<config>");

  /// The config file that turns default options into these, in fulmen and in PopTorch.
  [[nodiscard]] std::string to_config() const;

  /// Writes `to_config()`, creating its folders and replacing the file whole or not at all.
  void save_to_file(const std::filesystem::path& path) const;

  /// Every value under PopTorch's key. As there, the output mode must have been chosen.
  [[nodiscard]] const nlohmann::json& to_dict() const;

  /// Makes every setter throw from now on, also in copies.
  void freeze() noexcept { settings_.frozen = true; }
  /// Whether the setters throw.
  [[nodiscard]] bool frozen() const noexcept { return settings_.frozen; }

  /// A copy that is not frozen.
  [[nodiscard]] Options clone() const;

  /// Compares values, frozen or not.
  friend bool operator==(const Options& left, const Options& right) {
    return left.settings_.values == right.settings_.values && left.stages() == right.stages();
  }

 private:
  static constexpr std::string_view offline_conflict = "use_offline_ipu_target excludes use_ipu_id and use_ipu_model";

  [[noreturn]] static void refuse(std::string_view cause);

  Options& set(const nlohmann::json::object_t& entries);

  Options& set_positive(const std::string& key, std::int64_t value);

  /// Seeds LibTorch's generator, unless these options are the draft of a config file that may yet be refused.
  Options& publish_seed();
};

}  // namespace fulmen::ipu
