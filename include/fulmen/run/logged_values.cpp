#include <map>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/logged_values.hpp>

namespace fulmen::detail {

std::string Series::key(std::string_view suffix_if_both) const {
  std::string text = name;
  if (kind.on_step && kind.on_epoch) text += suffix_if_both;
  return kind.loader < 0 ? text : fmt::format("{}/dataloader_idx_{}", text, kind.loader);
}

State Series::state() const {
  return {{"name", name},
          {"loader", kind.loader},
          {"on_step", kind.on_step},
          {"on_epoch", kind.on_epoch},
          {"reduction", static_cast<int>(kind.reduction)},
          {"logger", logger},
          {"prog_bar", prog_bar},
          {"sync_dist", sync_dist},
          {"latest", latest.value()},
          {"version", version},
          {"unreported", unreported},
          {"sum", total.sum.value()},
          {"weight", total.weight},
          {"metric", kind.is_metric ? State::List{latest_metric.state_dict(), total_metric.state_dict()} : State{}}};
}

Series Series::from(const State& state) {
  const auto reduction = static_cast<Reduction>(saved_count(state, "reduction", static_cast<int>(Reduction::max)));
  Series series{.name = state.at("name").as<std::string>(),
                .kind = {state.at("loader").as<std::int64_t>(), state.at("on_step").as<bool>(),
                         state.at("on_epoch").as<bool>(), reduction},
                .logger = state.at("logger").as<bool>(),
                .prog_bar = state.at("prog_bar").as<bool>(),
                .sync_dist = state.at("sync_dist").as<bool>(),
                .latest = state.at("latest").as<double>(),
                .version = state.at("version").as<std::int64_t>(),
                .unreported = state.at("unreported").as<bool>(),
                .total = {reduction, state.at("sum").as<double>(), state.at("weight").as<double>()}};
  if (const State* metric = state.find("metric"); metric != nullptr && !metric->is_none()) {
    series.kind.is_metric = true;
    series.latest_metric.load_state_dict(saved_element(*metric, 0));
    series.total_metric.load_state_dict(saved_element(*metric, 1));
  }
  return series;
}

Series& LoggedValues::find_or_add(std::string_view name, const Series::Kind& kind) {
  // Steps log the same names in the same order, so the search starts behind the last hit.
  for (std::size_t tried = 0; tried < series_.size(); ++tried) {
    if (++last_ >= series_.size()) last_ = 0;
    if (series_[last_].kind == kind && series_[last_].name == name) return series_[last_];
  }
  last_ = series_.size();
  return series_.emplace_back(Series{.name = std::string{name}, .kind = kind, .total = {kind.reduction}});
}

State LoggedValues::state() const {
  State::List list;
  for (const Series& series : series_) list.push_back(series.state());
  return list;
}

LoggedValues LoggedValues::from(const State& state) {
  LoggedValues values;
  for (const State& saved : state.list()) values.series_.push_back(Series::from(saved));
  return values;
}

LoggedValues LoggedValues::merge(const std::vector<State>& ranks, int own_rank) {
  LoggedValues merged = from(ranks.at(static_cast<std::size_t>(own_rank)));
  for (Series& series : merged) series.clear_total();
  std::vector<Total> steps;
  std::map<std::size_t, Metric> step_metrics;
  for (const State& rank : ranks) {
    for (const Series& theirs : from(rank)) {
      Series& series = merged.find_or_add(theirs.name, theirs.kind);
      series.logger = theirs.logger;
      series.total.merge(theirs.total);
      series.total_metric += theirs.total_metric;
      if (theirs.sync_dist && !theirs.latest_metric.empty()) step_metrics[merged.last_] += theirs.latest_metric;
      steps.resize(merged.series_.size());
      steps[merged.last_].reduction = theirs.kind.reduction;
      if (theirs.sync_dist && theirs.kind.on_step) steps[merged.last_].add(theirs.latest);
    }
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].weight == 0) continue;
    merged.series_[i].latest = steps[i].result();
    // Once the epoch's value is out, it is the newer one under the plain name.
    merged.series_[i].unpublished = !merged.series_[i].kind.on_epoch || merged.series_[i].has_total();
  }
  for (auto& [index, metric] : step_metrics) merged.series_[index].latest_metric = std::move(metric);
  return merged;
}

LoggedValues::LoggedValues() = default;

LoggedValues::LoggedValues(const LoggedValues&) = default;

LoggedValues& LoggedValues::operator=(const LoggedValues&) = default;

LoggedValues::LoggedValues(LoggedValues&&) noexcept = default;

LoggedValues& LoggedValues::operator=(LoggedValues&&) noexcept = default;

LoggedValues::~LoggedValues() = default;

}  // namespace fulmen::detail
