#include <utility>

#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/logbook.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

/// Calls `take(part, value)` for each element of a metric's value, where `part` spells its indices, as in "/0/2".
void for_each_part(const Metric& metric, auto take) {
  if (metric.empty()) return;
  const at::Tensor values = metric.compute().to(at::kDouble).contiguous();
  for (std::int64_t element = 0; element < values.numel(); ++element) {
    std::string part;
    for (std::int64_t dim = values.dim() - 1, rest = element; dim >= 0; rest /= values.size(dim--)) {
      part.insert(0, fmt::format("/{}", rest % values.size(dim)));
    }
    take(part, values_of<double>(values)[element]);
  }
}

/// Calls `take(part, value)` with the step's value. `part` is empty unless that is a metric with several elements.
void read_latest(const Series& series, auto take) {
  if (series.kind.is_metric) return for_each_part(series.latest_metric, take);
  take("", series.latest.value());
}

/// The same with the epoch's value, if there is one.
void read_total(const Series& series, auto take) {
  if (series.total.weight != 0) take("", series.total.result());
  for_each_part(series.total_metric, take);
}

}  // namespace

Series* Logbook::log(std::string_view name, const ScalarValue& value, const LogOptions& options) {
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

void Logbook::queue(Series& series, int world_size) {
  if (!series.kind.on_step) return;
  series.unreported = series.sync_dist && world_size > 1;
  queued_.push_back({.name = series.name,
                     .kind = series.kind,
                     .logger = series.logger && !series.unreported,
                     .latest = series.latest,
                     .latest_metric = series.latest_metric});
}

std::vector<Logbook::Row> Logbook::take_queued() {
  std::vector<Row> rows;
  for (const Series& series : std::exchange(queued_, {})) {
    read_latest(series, [&](const std::string& part, double value) {
      const std::string key = series.key("_step") + part;
      if (rows.empty() || rows.back().all.contains(key)) rows.emplace_back();
      rows.back().all[series.key() + part] = rows.back().all[key] = value;
      if (series.logger) rows.back().for_loggers[key] = value;
    });
  }
  return rows;
}

Metrics& Logbook::metrics() {
  if (!held_.empty()) release_held();
  publish_steps(training_);
  return published_;
}

void Logbook::report_steps(const LoggedValues& all_ranks, Metrics& report) {
  for (const Series& series : all_ranks) {
    if (!series.unreported || !series.logger) continue;
    read_latest(series, [&](const std::string& part, double value) { report[series.key("_step") + part] = value; });
  }
  for (Series& series : current()) series.unreported = false;
}

void Logbook::close_epoch(LoggedValues all_ranks, Metrics& results, Metrics& report) {
  publish_steps(training_);
  if (!evaluating_) publish_steps(all_ranks);
  for (const Series& series : all_ranks) {
    read_total(series, [&](const std::string& part, double value) {
      const std::string key = series.key("_epoch") + part;
      results[key] = value;
      publish(series, "_epoch", part, value, ++versions_given_);
      if (series.logger) report[key] = value;
    });
  }
  for (Series& series : current()) series.clear_total();
}

State Logbook::state() {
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

void Logbook::load(const State& state) {
  training_ = LoggedValues::from(state.at("training"));
  for (Series& series : training_) series.prog_bar = false;  // so that it is chosen anew
  published_ = {};
  for (const auto& [name, value] : state.at("metrics").dict()) published_[name] = value.as<double>();
  for (const auto& [name, rises] : state.at("higher_is_better").dict())
    better_[name] = rises.as<bool>() ? Mode::max : Mode::min;
  for (const auto& [name, version] : state.at("versions").dict()) versions_[name] = version.as<std::int64_t>();
  versions_given_ = saved_count(state, "versions_given");
}

void Logbook::publish(const Series& series, std::string_view suffix, const std::string& part, double value,
                      std::int64_t version) {
  const auto better = (suffix == "_step" ? series.latest_metric : series.total_metric).better();
  for (const std::string& key : {series.key(suffix) + part, series.key() + part}) {
    published_[key] = value;
    versions_[key] = version;
    if (better) better_[key] = *better;
  }
}

void Logbook::publish_steps(LoggedValues& values) {
  for (Series& series : values) {
    if (!std::exchange(series.unpublished, false)) continue;
    read_latest(series,
                [&](const std::string& part, double value) { publish(series, "_step", part, value, series.version); });
  }
}

void Logbook::check(std::string_view name, const ScalarValue& value, const LogOptions& options,
                    Series::Kind kind) const {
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

double Logbook::weight(std::string_view name, const LogOptions& options) {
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

Logbook::Logbook() = default;

Logbook::Logbook(Logbook&&) noexcept = default;

Logbook& Logbook::operator=(Logbook&&) noexcept = default;

Logbook::~Logbook() = default;

}  // namespace fulmen::detail
