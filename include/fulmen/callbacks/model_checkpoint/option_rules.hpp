#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/metrics.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>

// What a `ModelCheckpoint`'s options mean: the names of its files, and when a save falls due.

namespace fulmen::detail {

/// What a checkpoint's name may tell.
struct NameFields {
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  Metrics metrics{};
};

/// `field` is `name` or `name:format`. A metric that has no value yet is NaN.
inline std::string format_name_field(std::string_view field, const NameFields& fields, bool with_name) {
  const auto colon = std::min(field.rfind(':'), field.size());
  const std::string_view name = field.substr(0, colon);
  if (name.empty()) throw fmt::format_error{"a field has no name"};
  const std::string format = fmt::format("{{{}}}", field.substr(colon));
  const std::string label = with_name ? fmt::format("{}=", name) : "";
  if (name == "epoch") return label + fmt::format(fmt::runtime(format), fields.epoch);
  if (name == "step") return label + fmt::format(fmt::runtime(format), fields.step);
  const double value = fields.metrics.find(name).value_or(std::numeric_limits<double>::quiet_NaN());
  return label + fmt::format(fmt::runtime(format), value);
}

/// Fills in a template such as `{epoch}-{val/loss:.2f}`. The result has no extension, and stays within its folder.
inline std::string format_file_name(std::string_view pattern, const NameFields& fields, bool with_names) try {
  std::string name;
  for (std::string_view rest = pattern; !rest.empty();) {
    const bool is_field = rest.front() == '{';
    const auto end = rest.find_first_of("{}", is_field ? 1 : 0);
    if (is_field != (end != std::string_view::npos && rest[end] == '}'))
      throw fmt::format_error{"a brace is unmatched"};
    const std::string_view part = is_field ? rest.substr(1, end - 1) : rest.substr(0, end);
    if (!is_field && part.find('/') != std::string_view::npos) throw fmt::format_error{"folders belong in dirpath"};
    name += is_field ? format_name_field(part, fields, with_names) : std::string{part};
    rest.remove_prefix(part.size() + (is_field ? 2 : 0));
  }
  if (name.ends_with(".ckpt")) name.resize(name.size() - 5);
  if (name.empty()) throw fmt::format_error{"it is empty"};
  const auto is_unsafe = [](unsigned char c) { return c < 0x20 || c == 0x7f || c == '/' || c == '\\'; };
  std::ranges::replace_if(name, is_unsafe, '_');
  return name;
} catch (const fmt::format_error& error) {
  misconfigured("[ModelCheckpoint] filename must be a template such as {{epoch}}-{{val_loss:.2f}}, got '{}': {}.",
                pattern, error.what());
}

inline void check_saver_options(const ModelCheckpointOptions& options) {
  const OptionChecks check{"ModelCheckpoint"};
  check.at_least("every_n_epochs", options.every_n_epochs, 1);
  check.at_least("every_n_train_steps", options.every_n_train_steps, 1);
  check.at_least("save_top_k", options.save_top_k, -1);
  const auto& time = options.train_time_interval;
  if (time && !(time->count() > 0)) {
    misconfigured("[ModelCheckpoint] train_time_interval must be positive, got {} s.", time->count());
  }
  if (options.every_n_epochs.has_value() + options.every_n_train_steps.has_value() + time.has_value() > 1) {
    misconfigured(
        "[ModelCheckpoint] every_n_epochs, every_n_train_steps and train_time_interval exclude each other. "
        "Add a second ModelCheckpoint.");
  }
  if (options.save_top_k > 1 && options.monitor.empty()) {
    misconfigured(
        "[ModelCheckpoint] save_top_k = {} needs a monitor. Name a logged metric, or \"step\" to keep the newest.",
        options.save_top_k);
  }
  if (options.restore_best_weights && (options.monitor.empty() || options.save_top_k == 0)) {
    misconfigured("[ModelCheckpoint] restore_best_weights needs a best file. Set a monitor, and save_top_k above 0.");
  }
  if (options.dirpath.empty()) misconfigured("[ModelCheckpoint] dirpath is empty. Name a folder, \".\" for this one.");
  format_file_name(options.filename, {}, options.auto_insert_metric_name);
}

inline bool has_interval(const ModelCheckpointOptions& options) {
  return options.every_n_epochs || options.every_n_train_steps || options.train_time_interval;
}

/// Whether files are kept for being new, and not for being good.
inline bool keeps_newest(const ModelCheckpointOptions& options) {
  return options.monitor.empty() ||
         ((options.monitor == "step" || options.monitor == "epoch") && options.mode != Mode::min);
}

inline bool step_save_is_due(const ModelCheckpointOptions& options, const RunContext& run) {
  return options.every_n_train_steps && run.global_step() > 0 && run.global_step() % *options.every_n_train_steps == 0;
}

inline bool epoch_save_is_due(const ModelCheckpointOptions& options, const RunContext& run) {
  if (options.every_n_train_steps || options.train_time_interval) return false;
  return (run.current_epoch() + 1) % options.every_n_epochs.value_or(1) == 0;
}

inline bool validates_each_epoch(const RunContext& run) {
  return run.options().val_check_interval.is_all() && run.options().check_val_every_n_epoch == 1;
}

}  // namespace fulmen::detail
