#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

namespace detail {

class CsvWriter;

/// What a fit has written. Its rows are those with a value in one of its columns, which tells them from the rows that
/// a separate `test` has added since.
struct CsvProgress {
  std::int64_t rows = 0;
  std::optional<std::set<std::string>> columns{};  ///< Without them, all rows count.
};

}  // namespace detail

/// Writes `metrics.csv` and `hparams.yaml` in Lightning's layout. Each row reaches the file when it is logged.
class CsvLogger {
 public:
  explicit CsvLogger(const std::filesystem::path& save_dir, LoggerOptions options = {});

  CsvLogger(CsvLogger&&) noexcept;
  CsvLogger& operator=(CsvLogger&&) noexcept;
  ~CsvLogger();

  /// The folder of the present or latest run.
  [[nodiscard]] std::filesystem::path log_dir() const { return folder_.path(); }

  void setup(auto& run, const auto& module, Stage /*stage*/) {
    folder_.setup(run, module);
    saved_ = {};
    at_stop_.reset();
  }
  void on_fit_start(auto& run, const auto& module) { folder_.settle(run, module); }
  void on_validation_start(auto& run, const auto& module) { folder_.settle(run, module); }
  void on_test_start(auto& run, const auto& module) { folder_.settle(run, module); }
  void on_train_start(RunContext& run) { open(run); }
  void on_log_metrics(RunContext& run, const auto& /*module*/, const Metrics& metrics, std::int64_t step) {
    write(run, metrics, step);
  }

  void teardown();

  [[nodiscard]] State state_dict() const;
  void load_state_dict(const State& state);

 private:
  void write(const RunContext& run, const Metrics& metrics, std::int64_t step);

  /// False if this process writes no logs now.
  bool open(const RunContext& run);

  detail::LogFolder folder_;
  detail::CsvProgress saved_;
  std::optional<detail::CsvProgress> at_stop_;  // what closes an epoch that was cut short is no part of a resumed run
  std::unique_ptr<detail::CsvWriter> writer_;
};

}  // namespace fulmen
