#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/holders.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/run/log_site.hpp>
#include <fulmen/run/logged_values.hpp>
#include <fulmen/run/stage.hpp>

namespace fulmen::detail {

/// Applies the logging rules, and keeps what a run has logged.
class Logbook {
 public:
  /// While it lives, values go to a fresh record of their own.
  struct Evaluation {
    ScopedValue<std::optional<std::int64_t>> batch_size;
    ScopedValue<bool> evaluating;
    ScopedValue<LoggedValues> values;
  };

  [[nodiscard]] Evaluation in_evaluation() { return {{batch_size_, 1}, {evaluating_, true}, {evaluation_, {}}}; }
  ScopedValue<const LogSite*> in_hook(const LogSite& site) { return {site_, &site}; }
  /// For one of several evaluation loaders.
  ScopedValue<std::int64_t> in_loader(std::int64_t loader) { return {loader_, loader}; }
  ScopedValue<std::optional<std::int64_t>> in_part_of_batch(std::optional<std::int64_t> rows) {
    return {batch_size_, rows};
  }
  /// For a pass over a batch that has been logged already.
  ScopedValue<bool> muted(bool is_muted) { return {muted_, is_muted}; }

  /// A batch has no size if it holds no tensor.
  void start_batch(std::optional<std::int64_t> rows) { batch_size_ = rows; }

  [[nodiscard]] bool is_evaluating() const { return evaluating_; }
  /// -1 unless one of several loaders is running.
  [[nodiscard]] std::int64_t loader() const { return loader_; }
  [[nodiscard]] const LoggedValues& training() const { return training_; }
  [[nodiscard]] const LoggedValues& evaluation() const { return evaluation_; }
  [[nodiscard]] LoggedValues& current() { return evaluating_ ? evaluation_ : training_; }

  /// The batches that a stage has evaluated in this run, which are the x-axis of its step values.
  [[nodiscard]] std::int64_t& evaluated_batches(Stage stage) { return evaluated_.at(static_cast<std::size_t>(stage)); }

  /// Returns the series that took the value, unless it is muted or held.
  FULMEN_DETAIL_PREBUILT Series* log(std::string_view name, const ScalarValue& value, const LogOptions& options) {
    const Series::Kind kind{
        .loader = options.add_dataloader_idx ? loader_ : -1,
        .on_step = options.on_step.value_or(site_->rule == LogRule::step),
        .on_epoch = options.on_epoch.value_or(site_->rule != LogRule::step),
        .reduction = options.reduce_fx,
        .is_metric = value.is_metric(),
    };
    check(name, value, options, kind);
    if (muted_) return nullptr;
    if (holding_ && (value.tensor() != nullptr || !held_.empty())) {
      held_.push_back({std::string{name}, snapshot_of(value), options});
      return nullptr;
    }
    Series& series = current().find_or_add(name, kind);
    series.logger = options.logger;
    series.sync_dist = options.sync_dist;
    if (options.prog_bar && !std::exchange(series.prog_bar, true)) {
      progress_bar_names_.insert({series.key("_step"), series.key("_epoch")});
    }
    if (kind.is_metric) {
      Metric metric = value.metric();
      if (kind.on_epoch) series.total_metric += metric;
      if (kind.on_step) series.latest_metric = std::move(metric);
    } else {
      const Number number = value.tensor() != nullptr ? Number::of(*value.tensor()) : Number{value.item()};
      if (kind.on_epoch) series.total.add(number, weight(name, options));
      if (kind.on_step) series.latest = number;
    }
    if (kind.on_step) {
      series.unreported = true;
      series.unpublished = !evaluating_;
      series.version = ++versions_given_;
    }
    return &series;
  }

  /// Whether it is the user's own loop that is logging, unless a step is under way.
  [[nodiscard]] bool is_outside_hooks() const { return site_ == &between_hooks && !evaluating_; }

  /// Sets a step value aside, so that the next does not replace it. One that ranks combine must wait for a report.
  FULMEN_DETAIL_PREBUILT void queue(Series& series, int world_size) {
    if (!series.kind.on_step) return;
    series.unreported = series.sync_dist && world_size > 1;
    queued_.push_back({.name = series.name,
                       .kind = series.kind,
                       .logger = series.logger && !series.unreported,
                       .latest = series.latest,
                       .latest_metric = series.latest_metric});
  }
  [[nodiscard]] bool has_queued() const { return !queued_.empty(); }

  struct Row {
    Metrics all;
    Metrics for_loggers;
  };

  /// The queued values in order, with a new row wherever a name comes again.
  FULMEN_DETAIL_PREBUILT std::vector<Row> take_queued() {
    std::vector<Row> rows;
    for (const Series& series : std::exchange(queued_, {})) {
      series.read_latest([&](const std::string& part, double value) {
        const std::string key = series.key("_step") + part;
        if (rows.empty() || rows.back().all.contains(key)) rows.emplace_back();
        rows.back().all[series.key() + part] = rows.back().all[key] = value;
        if (series.logger) rows.back().for_loggers[key] = value;
      });
    }
    return rows;
  }

  /// From here on, calls that log a tensor wait in `held()`, since a recorded step computes its tensors at its end.
  void hold() { holding_ = true; }
  [[nodiscard]] std::vector<LogCall>& held() { return held_; }

  void release_held() {
    holding_ = false;
    for (const auto& [name, value, options] : held_) log(name, value, options);
    held_.clear();
  }

  void abandon_held() noexcept {
    holding_ = false;
    held_.clear();
  }

  /// The newest value of each name. Step values are read from their device only here.
  FULMEN_DETAIL_PREBUILT Metrics& metrics() {
    if (!held_.empty()) release_held();
    publish_steps(training_);
    return published_;
  }

  /// It changes whenever the name gets a value.
  [[nodiscard]] std::int64_t version_of(std::string_view name) {
    metrics();
    const auto found = versions_.find(name);
    return found != versions_.end() ? found->second : 0;
  }

  /// Which way the name's values are better, if they come from a metric that knows.
  [[nodiscard]] std::optional<Mode> better(std::string_view name) {
    metrics();
    const auto found = better_.find(name);
    return found != better_.end() ? std::optional{found->second} : std::nullopt;
  }

  /// The names that were logged with `prog_bar`.
  [[nodiscard]] const std::set<std::string>& progress_bar_names() const { return progress_bar_names_; }

  /// Adds the step values that the loggers have not seen to `report`, taking them from `all_ranks`.
  FULMEN_DETAIL_PREBUILT void report_steps(const LoggedValues& all_ranks, Metrics& report) {
    for (const Series& series : all_ranks) {
      if (!series.unreported || !series.logger) continue;
      series.read_latest([&](const std::string& part, double value) { report[series.key("_step") + part] = value; });
    }
    for (Series& series : current()) series.unreported = false;
  }

  /// Turns totals into epoch values, which join the metrics, `results` and, if they are for loggers, `report`.
  FULMEN_DETAIL_PREBUILT void close_epoch(LoggedValues all_ranks, Metrics& results, Metrics& report) {
    publish_steps(training_);
    if (!evaluating_) publish_steps(all_ranks);
    for (const Series& series : all_ranks) {
      series.read_total([&](const std::string& part, double value) {
        const std::string key = series.key("_epoch") + part;
        results[key] = value;
        publish(series, "_epoch", part, value, ++versions_given_);
        if (series.logger) report[key] = value;
      });
    }
    for (Series& series : current()) series.clear_total();
  }

  /// Forgets what the epoch has added up so far.
  void clear_training_totals() {
    for (Series& series : training_) series.clear_total();
  }

  [[nodiscard]] State state() {
    State::Dict values;
    for (const auto& [name, value] : metrics()) values.emplace_back(name, value);
    State::Dict rising;
    for (const auto& [name, mode] : better_) rising.emplace_back(name, mode == Mode::max);
    return {{"metrics", std::move(values)},
            {"higher_is_better", std::move(rising)},
            {"training", training_.state()},
            {"versions", State::Dict(versions_.begin(), versions_.end())},
            {"versions_given", versions_given_}};
  }

  void load(const State& state) {
    training_ = LoggedValues::from(state.at("training"));
    for (Series& series : training_) series.prog_bar = false;  // so that it is chosen anew
    published_ = {};
    for (const auto& [name, value] : state.at("metrics").dict()) published_[name] = value.as<double>();
    if (const State* rising = state.find("higher_is_better")) {
      for (const auto& [name, rises] : rising->dict()) better_[name] = rises.as<bool>() ? Mode::max : Mode::min;
    }
    if (!state.contains("versions")) return;
    for (const auto& [name, version] : state.at("versions").dict()) versions_[name] = version.as<std::int64_t>();
    versions_given_ = saved_count(state, "versions_given");
  }

 private:
  static constexpr LogSite between_hooks{"your own loop", LogRule::step};

  void publish(const Series& series, std::string_view suffix, const std::string& part, double value,
               std::int64_t version) {
    const auto better = (suffix == "_step" ? series.latest_metric : series.total_metric).better();
    for (const std::string& key : {series.key(suffix) + part, series.key() + part}) {
      published_[key] = value;
      versions_[key] = version;
      if (better) better_[key] = *better;
    }
  }

  void publish_steps(LoggedValues& values) {
    for (Series& series : values) {
      if (!std::exchange(series.unpublished, false)) continue;
      series.read_latest(
          [&](const std::string& part, double value) { publish(series, "_step", part, value, series.version); });
    }
  }

  void check(std::string_view name, const ScalarValue& value, const LogOptions& options, Series::Kind kind) const {
    if (site_->rule == LogRule::forbidden) {
      misconfigured(
          "[log] '{}' cannot be logged in {}. Log it in a training, validation or test step, or in one "
          "of their batch or epoch hooks.",
          name, site_->hook);
    }
    if (site_->rule == LogRule::epoch && kind.on_step) {
      misconfigured("[log] '{}' cannot have on_step = true in {}, which is no step. Leave it out.", name, site_->hook);
    }
    if (!kind.on_step && !kind.on_epoch) {
      misconfigured("[log] '{}' has neither on_step nor on_epoch in {}, so it would be lost. Set one.", name,
                    site_->hook);
    }
    if (name.empty()) misconfigured("[log] the name is empty in {}. Give the value a name.", site_->hook);
    if (!is_single(value)) {
      misconfigured("[log] '{}' must be a single value, got {}. Reduce it first, with mean() for instance.", name,
                    value.tensor()->defined() ? fmt::format("shape [{}]", fmt::join(value.tensor()->sizes(), ", "))
                                              : "an undefined tensor");
    }
    if (value.tensor() != nullptr && !kind.is_metric && value.tensor()->is_complex()) {
      misconfigured("[log] '{}' is complex. Log abs(), or its two parts under two names.", name);
    }
    if (kind.is_metric && kind.reduction != Reduction::mean) {
      misconfigured("[log] '{}' is a metric, which combines its batches by itself. Leave reduce_fx out.", name);
    }
    if (options.batch_size && *options.batch_size < 0) {
      misconfigured("[log] batch_size of '{}' must be at least 0, got {}.", name, *options.batch_size);
    }
  }

  double weight(std::string_view name, const LogOptions& options) {
    if (options.batch_size) return static_cast<double>(*options.batch_size);
    if (site_->rule == LogRule::epoch || site_ == &between_hooks) return 1;
    if (!batch_size_ && options.reduce_fx == Reduction::mean && !std::exchange(warned_of_size_, true)) {
      warn(
          fmt::format("the batch holds no tensor that fulmen can see, so all batches weigh the same in '{}'. Pass "
                      "batch_size to log, or give the batch's type a batch_members function.",
                      name));
    }
    return static_cast<double>(batch_size_.value_or(1));
  }

  const LogSite* site_ = &between_hooks;
  bool evaluating_ = false;
  std::int64_t loader_ = -1;
  std::optional<std::int64_t> batch_size_ = 1;
  LoggedValues training_;
  LoggedValues evaluation_;
  std::array<std::int64_t, 4> evaluated_{};
  Metrics published_;
  std::map<std::string, std::int64_t, std::less<>> versions_;
  std::map<std::string, Mode, std::less<>> better_;
  std::int64_t versions_given_ = 0;
  std::vector<Series> queued_;
  bool muted_ = false;
  std::set<std::string> progress_bar_names_;
  std::vector<LogCall> held_;
  bool holding_ = false;
  bool warned_of_size_ = false;
};

}  // namespace fulmen::detail
