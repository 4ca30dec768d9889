#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <ATen/core/Tensor.h>

#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

namespace detail {
class EventWriter;
}  // namespace detail

/// Writes scalars, hyperparameters, images and histograms for TensorBoard. It needs no Python or protobuf.
class TensorBoardLogger {
 public:
  explicit TensorBoardLogger(const std::filesystem::path& save_dir, LoggerOptions options = {});

  TensorBoardLogger(TensorBoardLogger&&) noexcept;
  TensorBoardLogger& operator=(TensorBoardLogger&&) noexcept;
  ~TensorBoardLogger();

  /// The folder of the present or latest run.
  [[nodiscard]] std::filesystem::path log_dir() const { return folder_.path(); }

  /// Logs an image, or a grid of them. It is `[H, W]`, `[C, H, W]` or `[N, C, H, W]`, as uint8 or from 0 to 1.
  void log_image(const RunContext& run, std::string_view name, const at::Tensor& image);

  /// Logs the distribution of a tensor's finite values.
  void log_histogram(const RunContext& run, std::string_view name, const at::Tensor& values);

  void setup(auto& run, const auto& module, Stage /*stage*/) {
    folder_.setup(run, module);
    saved_.reset();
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
  /// A place in a fit's event files.
  struct Place {
    std::int64_t file = 0;
    std::int64_t bytes = 0;
  };

  [[nodiscard]] std::optional<Place> end() const;

  /// Takes out the events after a checkpoint, and keeps their files under names that TensorBoard passes over.
  /// TensorBoard's own way to forget events goes by their step, which for an evaluation's step values counts batches.
  void cut_back_to(Place place) const;

  /// False if this process writes no logs now.
  bool open(const RunContext& run);

  void begin_file(const RunContext& run);

  void write(const RunContext& run, const Metrics& metrics, std::int64_t step);

  detail::LogFolder folder_;
  std::optional<Place> saved_;
  std::optional<Place> at_stop_;  // what closes an epoch that was cut short is no part of a resumed run
  std::int64_t number_ = 0;
  bool is_fit_ = false;
  std::unique_ptr<detail::EventWriter> writer_;
};

}  // namespace fulmen
