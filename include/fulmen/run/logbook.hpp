#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/metrics.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/run/log_options.hpp>
#include <fulmen/run/log_site.hpp>
#include <fulmen/run/logged_values.hpp>
#include <fulmen/run/stage.hpp>

namespace fulmen::detail {

/// Applies the logging rules, and keeps what a run has logged.
class Logbook {
 public:
  // These are defined in the source file, so that a user's file need not compile them.
  Logbook();
  Logbook(Logbook&&) noexcept;
  Logbook& operator=(Logbook&&) noexcept;
  ~Logbook();

  /// While it lives, logged values are kept apart from those of training.
  struct Evaluation {
    ScopedValue<std::optional<std::int64_t>> batch_size;
    ScopedValue<bool> evaluating;
    ScopedValue<LoggedValues> values;
  };

  [[nodiscard]] Evaluation in_evaluation() { return {{batch_size_, 1}, {evaluating_, true}, {evaluation_, {}}}; }
  ScopedValue<const LogSite*> in_hook(const LogSite& site) { return {site_, &site}; }
  /// For one of several evaluation loaders.
  ScopedValue<std::int64_t> in_loader(std::int64_t loader) { return {loader_, loader}; }
  /// The weight of a logged value in the epoch's mean. It is empty for a batch that holds no tensor.
  std::optional<std::int64_t>& batch_rows() { return batch_size_; }
  /// Ignores `log` during a second pass over a batch, as in a line search.
  ScopedValue<bool> muted(bool is_muted) { return {muted_, is_muted}; }

  [[nodiscard]] bool is_evaluating() const { return evaluating_; }
  /// -1 unless one of several loaders is running.
  [[nodiscard]] std::int64_t loader() const { return loader_; }
  [[nodiscard]] const LoggedValues& training() const { return training_; }
  [[nodiscard]] const LoggedValues& evaluation() const { return evaluation_; }
  [[nodiscard]] LoggedValues& current() { return evaluating_ ? evaluation_ : training_; }

  /// The batches that a stage has evaluated in this run, which are the x-axis of its step values.
  [[nodiscard]] std::int64_t& evaluated_batches(Stage stage) { return evaluated_.at(static_cast<std::size_t>(stage)); }

  /// Returns the series that took the value, unless it is muted or held.
  Series* log(std::string_view name, const ScalarValue& value, const LogOptions& options);

  /// Whether it is the user's own loop that is logging, unless a step is under way.
  [[nodiscard]] bool is_outside_hooks() const { return site_ == &between_hooks && !evaluating_; }

  /// Queues a value from between steps, so that the next does not replace it. With `sync_dist` on several ranks, the
  /// loggers get it only with the next report of step values.
  void queue(Series& series, int world_size);
  [[nodiscard]] bool has_queued() const { return !queued_.empty(); }

  struct Row {
    Metrics all;
    Metrics for_loggers;
  };

  /// The queued values in order, with a new row wherever a name comes again.
  std::vector<Row> take_queued();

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
  Metrics& metrics();

  /// A number that changes whenever the name gets a value.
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
  void report_steps(const LoggedValues& all_ranks, Metrics& report);

  /// Turns totals into epoch values, which join the metrics, `results` and, if they are for loggers, `report`.
  void close_epoch(LoggedValues all_ranks, Metrics& results, Metrics& report);

  [[nodiscard]] State state();

  void load(const State& state);

 private:
  static constexpr LogSite between_hooks{"your own loop", LogRule::step};

  void publish(const Series& series, std::string_view suffix, const std::string& part, double value,
               std::int64_t version);

  void publish_steps(LoggedValues& values);

  void check(std::string_view name, const ScalarValue& value, const LogOptions& options, Series::Kind kind) const;

  double weight(std::string_view name, const LogOptions& options);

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
