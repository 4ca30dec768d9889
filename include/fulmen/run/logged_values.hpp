#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/metrics/metric.hpp>
#include <fulmen/tensor/number.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// One name's values in one loop.
struct Series {
  /// What tells two series of one name apart.
  struct Kind {
    std::int64_t loader = -1;  ///< -1 unless the name takes a loader's suffix.
    bool on_step = false;
    bool on_epoch = false;
    Reduction reduction = Reduction::mean;
    bool is_metric = false;
    bool operator==(const Kind&) const = default;
  };

  std::string name;
  Kind kind;
  bool logger = true;
  bool prog_bar = false;
  bool sync_dist = false;
  Number latest{};
  std::int64_t version = 0;  ///< The logbook's count when `latest` was logged.
  bool unpublished = false;  ///< `latest` is not yet among the run's metrics.
  bool unreported = false;   ///< `latest` has not yet gone to the loggers.
  Total total{};
  Metric latest_metric{};  ///< These two stand in for `latest` and `total` if the kind is a metric.
  Metric total_metric{};

  [[nodiscard]] bool has_total() const { return total.weight > 0 || !total_metric.empty(); }

  void clear_total() {
    total = {kind.reduction};
    total_metric = {};
  }

  /// The name under which a value is published. It gets the suffix only if it is logged both on step and on epoch.
  [[nodiscard]] std::string key(std::string_view suffix_if_both = "") const;

  [[nodiscard]] State state() const;

  static Series from(const State& state);
};

/// What one loop has logged. It grows with the number of names, never with the number of steps.
class LoggedValues {
 public:
  LoggedValues();
  LoggedValues(const LoggedValues&);
  LoggedValues& operator=(const LoggedValues&);
  LoggedValues(LoggedValues&&) noexcept;
  LoggedValues& operator=(LoggedValues&&) noexcept;
  ~LoggedValues();

  Series& find_or_add(std::string_view name, const Series::Kind& kind);

  /// Whether one of the values appears among the run's metrics under `key`.
  [[nodiscard]] bool gives(std::string_view key, bool as_step_value) const {
    return std::ranges::any_of(series_, [&](const Series& series) {
      if (series.kind.on_step && (key == series.key() || key == series.key("_step"))) return true;
      return !as_step_value && (key == series.key() || key == series.key("_epoch"));
    });
  }

  [[nodiscard]] auto begin() { return series_.begin(); }
  [[nodiscard]] auto end() { return series_.end(); }
  [[nodiscard]] auto begin() const { return series_.begin(); }
  [[nodiscard]] auto end() const { return series_.end(); }

  [[nodiscard]] State state() const;

  static LoggedValues from(const State& state);

  /// Combines the states of all ranks by name: totals always, and step values as a mean where `sync_dist` asks.
  static LoggedValues merge(const std::vector<State>& ranks, int own_rank);

 private:
  std::vector<Series> series_;
  std::size_t last_ = 0;
};

}  // namespace fulmen::detail
