#pragma once

// Reads a file of recorded Lightning runs, and spells its options as fulmen does.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <fulmen/fulmen.hpp>

#include "fields.hpp"

namespace parity {

inline constexpr const char* reference_file = FULMEN_SOURCE_DIR "/tests/parity/lightning-cases.json";
inline constexpr const char* mixed_file = FULMEN_SOURCE_DIR "/tests/parity/mixed-cases.json";

/// One recorded run.
struct Case {
  std::string name;
  Json waves;
  Json options;  ///< With the file's defaults filled in.
  double tolerance = 0;
  Json expected;

  [[nodiscard]] int world_size() const { return options.value("world_size", 1); }
};

inline std::vector<Case> read_cases(const std::filesystem::path& path) {
  std::ifstream stream{path, std::ios::binary};
  if (!stream || std::filesystem::is_directory(path)) throw BadCase{path.string() + " cannot be read."};
  Fields file{path.string(), Json::parse(stream)};
  const Json waves = Fields{"setup", file.require("setup")}.require("waves");
  const Json defaults = file.require("defaults");
  std::vector<Case> cases;
  for (const Json& entry : file.require<std::vector<Json>>("cases")) {
    Fields fields{fmt::format("case {}", cases.size()), entry};
    Json options = defaults;
    options.update(fields.require("options"));
    cases.push_back({fields.require<std::string>("name"), waves, options, fields.require<double>("tolerance"),
                     fields.require("expected")});
    fields.finish();
  }
  if (cases.empty()) file.refuse("has no cases");
  return cases;
}

/// The cases of the file that FULMEN_LIGHTNING_CASES names, or else those of the committed files.
inline std::vector<Case> chosen_cases() {
  const char* chosen = std::getenv("FULMEN_LIGHTNING_CASES");
  if (chosen != nullptr && *chosen != '\0') return read_cases(chosen);
  std::vector<Case> cases = read_cases(reference_file);
  for (Case& mixed : read_cases(mixed_file)) cases.push_back(std::move(mixed));
  return cases;
}

/// The recorder tests these options for truth, so 0, `{}` and `[]` all mean that they are not set.
inline std::optional<Json> take_if_set(Fields& options, const std::string& key) {
  auto value = options.take(key);
  if (value && (value->empty() || *value == 0)) value.reset();
  return value;
}

inline fulmen::Limit read_limit(Fields& options, const std::string& count_key, const std::string& fraction_key) {
  const std::int64_t count = options.take<std::int64_t>(count_key).value_or(0);
  const double fraction = options.take<double>(fraction_key).value_or(0);
  return count != 0 ? fulmen::Limit{count} : fulmen::Limit{fraction != 0 ? fraction : 1.0};
}

inline fulmen::TrainerOptions read_trainer_options(Fields& options) {
  using enum fulmen::ClipAlgorithm;
  fulmen::TrainerOptions trainer{.lightning_compatible = true, .num_sanity_val_steps = 0};
  options.read("accumulate_grad_batches", trainer.accumulate_grad_batches);
  trainer.check_val_every_n_epoch = options.take<fulmen::Count>("check_val_every_n_epoch");
  options.read("gradient_clip_algorithm", trainer.gradient_clip_algorithm, {{"norm", norm}, {"value", value}});
  options.read("gradient_clip_val", trainer.gradient_clip_val);
  trainer.limit_train_batches = read_limit(options, "limit_train_batches", "limit_train_fraction");
  options.read("max_epochs", trainer.max_epochs);
  options.read("max_steps", trainer.max_steps);
  options.read("min_epochs", trainer.min_epochs);
  trainer.val_check_interval = read_limit(options, "val_check_interval", "val_check_fraction");
  if (trainer.max_epochs == -1) trainer.max_epochs = fulmen::unlimited;
  if (trainer.max_steps == -1) trainer.max_steps.reset();
  // Lightning lets the maximum win over a larger minimum, which fulmen refuses as a contradiction.
  if (trainer.max_epochs) trainer.min_epochs = std::min<std::int64_t>(trainer.min_epochs, *trainer.max_epochs);
  return trainer;
}

inline std::optional<fulmen::AccumulationSchedule> read_accumulation(Fields& options) {
  const auto pairs = take_if_set(options, "accumulation_schedule");
  if (!pairs) return std::nullopt;
  std::map<std::int64_t, std::int64_t> by_epoch;  // as in Python's dict, the last entry of an epoch wins
  for (const Json& pair : *pairs) by_epoch[pair.at(0).get<std::int64_t>()] = pair.at(1).get<std::int64_t>();
  return fulmen::AccumulationSchedule{
      std::vector<fulmen::AccumulationSchedule::Entry>(by_epoch.begin(), by_epoch.end())};
}

inline std::optional<fulmen::EarlyStopping> read_early_stopping(Fields& options) {
  const auto description = take_if_set(options, "early_stopping");
  if (!description) return std::nullopt;
  Fields arguments{"early_stopping", *description};
  fulmen::EarlyStoppingOptions stopping{.monitor = "val_loss"};
  arguments.read("check_finite", stopping.check_finite);
  arguments.read("check_on_train_epoch_end", stopping.check_on_train_epoch_end);
  arguments.read("divergence_threshold", stopping.divergence_threshold);
  arguments.read("min_delta", stopping.min_delta);
  arguments.read("mode", stopping.mode, {{"min", fulmen::Mode::min}, {"max", fulmen::Mode::max}});
  arguments.read("patience", stopping.patience);
  arguments.read("stopping_threshold", stopping.stopping_threshold);
  arguments.read("strict", stopping.strict);
  arguments.ignore({"log_rank_zero_only", "verbose"});
  arguments.finish();
  return fulmen::EarlyStopping{stopping};
}

using AnyPrecision = std::variant<fulmen::Fp32, fulmen::Fp64, fulmen::Bf16Mixed, fulmen::Bf16True, fulmen::Fp16Mixed>;

inline fulmen::Fp16Mixed read_scaler(const Json& description) {
  Fields arguments{"grad_scaler", description};
  fulmen::Fp16MixedOptions scaler;
  arguments.read("backoff_factor", scaler.backoff_factor);
  arguments.read("growth_factor", scaler.growth_factor);
  arguments.read("growth_interval", scaler.growth_interval);
  arguments.read("init_scale", scaler.init_scale);
  if (arguments.take<bool>("enabled") == false) scaler = {.growth_interval = fulmen::unlimited, .init_scale = 1};
  arguments.finish();
  return fulmen::Fp16Mixed{scaler};
}

/// As in the recorder, a scaler means float16 whatever the name says, and 16-mixed without one means bfloat16.
inline AnyPrecision read_precision(Fields& options) {
  const auto name = options.require<std::string>("precision");
  if (const auto scaler = take_if_set(options, "grad_scaler")) return read_scaler(*scaler);
  if (name == "32-true") return fulmen::Fp32{};
  if (name == "64-true") return fulmen::Fp64{};
  if (name == "bf16-mixed" || name == "16-mixed") return fulmen::Bf16Mixed{};
  if (name == "bf16-true") return fulmen::Bf16True{};
  options.refuse("has the unknown precision " + name);
}

/// A case's options, all of them understood.
struct Scenario {
  explicit Scenario(const Case& recorded) : waves(recorded.waves) {
    Fields options{"options", recorded.options};
    train_size = options.require<std::int64_t>("train_size");
    val_size = options.require<std::int64_t>("val_size");
    batch_size = options.require<std::int64_t>("batch_size");
    options.read("skip_batches", skip_batches);
    optimizer = options.require("optimizer");
    options.read("scheduler", scheduler);
    options.read("scheduler_frequency", scheduling.frequency);
    options.read("scheduler_interval", scheduling.interval,
                 {{"epoch", fulmen::Interval::epoch}, {"step", fulmen::Interval::step}});
    trainer = read_trainer_options(options);
    if (val_size == 0) trainer.limit_val_batches = 0;  // Lightning skips empty data, which fulmen refuses
    accumulation = read_accumulation(options);
    early_stopping = read_early_stopping(options);
    precision = read_precision(options);
    options.ignore({"world_size"});  // whoever replays the case starts the processes
    options.finish();
  }

  Json waves;
  std::int64_t train_size = 0;
  std::int64_t val_size = 0;
  std::int64_t batch_size = 0;
  std::vector<std::int64_t> skip_batches;
  Json optimizer;
  Json scheduler;
  fulmen::optim::ScheduledOptions scheduling{.monitor = "val_loss"};
  fulmen::TrainerOptions trainer;
  std::optional<fulmen::AccumulationSchedule> accumulation;
  std::optional<fulmen::EarlyStopping> early_stopping;
  AnyPrecision precision;
};

}  // namespace parity
