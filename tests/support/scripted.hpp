#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "line.hpp"

// One module and one callback whose behaviour is chosen at run time, so that many tests share one instantiation.

namespace support {

using Hook = std::function<void(fulmen::RunContext&)>;
using Output = std::optional<fulmen::StepOutput>;

/// Descends at 0.1, halved at each turn of its schedule if `gamma` is 0.5.
struct Scripted : Line {
  Scripted() = default;
  Scripted(const Scripted&) = delete;  // its functions hold `this`
  Scripted& operator=(const Scripted&) = delete;

  std::function<Output(const Batch&, std::int64_t)> train = [this](const Batch& batch, std::int64_t) -> Output {
    return fulmen::StepOutput{loss(batch)};
  };
  std::function<void(const Batch&, std::int64_t)> evaluate = [this](const Batch& batch, std::int64_t) {
    log("val_loss", loss(batch));
  };
  std::function<void()> configuring = [] {};
  double gamma = 1;
  fulmen::optim::ScheduledOptions schedule{.interval = fulmen::Interval::step};

  Output training_step(const Batch& batch, std::int64_t index) { return train(batch, index); }
  void validation_step(const Batch& batch, std::int64_t, std::int64_t loader) { evaluate(batch, loader); }
  void test_step(const Batch& batch, std::int64_t, std::int64_t loader) { evaluate(batch, loader); }
  auto configure_optimizers() {
    configuring();
    return fulmen::optim::Scheduled{fulmen::optim::SGD{parameters(), {.lr = 0.1}},
                                    fulmen::optim::ExponentialLR{{.gamma = gamma}}, schedule};
  }
};

/// Notes what a run does, and calls what the test has set.
struct Script {
  static constexpr std::string_view group_separator = "|";
  Hook batch_end = [](fulmen::RunContext&) {};
  Hook epoch_end = batch_end;
  Hook train_end = batch_end;
  std::vector<std::pair<std::int64_t, std::int64_t>> validations;  // epoch and step
  std::vector<std::pair<std::int64_t, fulmen::Metrics>> logged;
  std::vector<double> rates;
  int sanity_batches = 0;
  int batches = 0;

  void on_train_batch_end(fulmen::RunContext& run) {
    ++batches;
    batch_end(run);
  }
  void on_train_epoch_end(fulmen::RunContext& run) const { epoch_end(run); }
  void on_train_end(fulmen::RunContext& run) const { train_end(run); }
  void on_validation_batch_end(const fulmen::RunContext& run) { sanity_batches += run.sanity_checking() ? 1 : 0; }
  void on_validation_end(const fulmen::RunContext& run) {
    if (!run.sanity_checking()) validations.emplace_back(run.current_epoch(), run.global_step());
  }
  void on_before_optimizer_step(fulmen::RunContext&, auto&, auto& optimizer) {
    rates.push_back(fulmen::optim::learning_rates(optimizer).at(0));
  }
  void on_log_metrics(fulmen::RunContext&, auto&, const fulmen::Metrics& metrics, std::int64_t step) {
    logged.emplace_back(step, metrics);
  }
};

/// A module, a script and the trainer that joins them.
struct Rig {
  Scripted model;
  Script script;
  std::optional<fulmen::AccumulationSchedule> accumulation;
  std::optional<fulmen::EarlyStopping> early_stopping;

  auto trainer(const fulmen::TrainerOptions& options) {
    return fulmen::Trainer<>{options}.with(std::ref(script), accumulation, std::ref(early_stopping));
  }

  fulmen::FitResult fit(const fulmen::TrainerOptions& options, const Batches& training, fulmen::RunOptions run = {}) {
    const Batches validation = batches(3);
    return trainer(options).fit(model, training, validation, std::move(run));
  }

  fulmen::FitResult fit_stream(const fulmen::TrainerOptions& options, const Batches& training) {
    const Batches validation = batches(3);
    return trainer(options).fit(model, stream_of(training), validation);
  }
};

}  // namespace support
