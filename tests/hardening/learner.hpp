#pragma once

// A small network with batch norm and dropout, and one trainer type whose callbacks are chosen at run time.

#include <functional>
#include <optional>
#include <vector>

#include <fulmen/fulmen.hpp>

#include "support/line.hpp"

namespace hardening {

using support::Batch;

/// Rows whose target is their index, so that a step can tell which it got.
inline Batch numbered_rows(std::int64_t count) {
  const auto index = torch::arange(count, torch::kFloat).unsqueeze(1);
  return {(index * torch::tensor({0.7F, 1.3F, 2.1F})).sin(), index};
}

/// Its first weights are always the same, and so is the generator's state after its construction.
struct Learner : fulmen::Module {
  explicit Learner(std::uint64_t seed = 1) {
    fulmen::seed_everything(seed);
    first = register_module("first", torch::nn::Linear{3, 4});
    last = register_module("last", torch::nn::Linear{4, 1});
  }

  torch::Tensor training_step(const Batch& batch) {
    const auto& [inputs, targets] = batch;
    for (const auto& row : targets.unbind()) rows.push_back(row.item<float>());
    ++steps_begun;
    const torch::Tensor loss = torch::mse_loss(last(torch::dropout(norm(first(inputs)), dropout, true)), targets.cos());
    log("loss", loss, {.on_epoch = true, .on_step = false});
    return in_step(loss);
  }
  void on_after_backward() const { after_backward(); }
  void training_epoch_end(const std::vector<torch::Tensor>& losses) { epoch_losses = torch::stack(losses); }
  void validation_step(const Batch& /*batch*/) const { validating(); }
  static auto predict_step(const Batch& batch) { return std::tuple{std::get<1>(batch), std::get<1>(batch).size(0)}; }
  void on_train_start() const { starting(); }

  auto configure_optimizers() {
    return fulmen::optim::Scheduled{fulmen::optim::SGD{parameters(), sgd}, schedule, scheduling};
  }

  [[nodiscard]] fulmen::State state_dict() const { return {{"steps_begun", steps_begun}, {"own", own.state_dict()}}; }
  void load_state_dict(const fulmen::State& state) {
    steps_begun = state.at("steps_begun").as<int>();
    own.load_state_dict(state.at("own"));
  }

  torch::nn::Linear first = nullptr;
  torch::nn::Linear last = nullptr;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d{4});
  torch::Tensor unused = register_buffer("unused", torch::ones(1));
  fulmen::ReplayBuffer<torch::Tensor> own{{.capacity = 100, .seed = 1}};
  int steps_begun = 0;

  double dropout = 0;
  fulmen::optim::SGDOptions sgd{.lr = 0.01, .momentum = 0.5};
  fulmen::optim::AnySchedule schedule;
  fulmen::optim::ScheduledOptions scheduling;
  std::function<torch::Tensor(const torch::Tensor& loss)> in_step = std::identity{};
  std::function<void()> after_backward = [] {};
  std::function<void()> validating = [] {};
  std::function<void()> starting = [] {};

  std::vector<float> rows;  ///< Those that it has trained on.
  torch::Tensor epoch_losses;
};

/// All parameters and buffers as one vector.
inline torch::Tensor flat(const torch::nn::Module& module) {
  std::vector<torch::Tensor> parts;
  for (const auto& weight : fulmen::state_dict(module)) parts.push_back(weight->flatten().to(torch::kDouble));
  return torch::cat(parts);
}

/// Ends a fit as a kill would, with no further save.
struct Killed : std::exception {};

struct Watcher {
  std::int64_t kills_at = -1;
  std::vector<double> rates{};

  void on_train_batch_end(auto& run) {
    rates.push_back(fulmen::optim::learning_rates(run.optimizers().get()).at(0));
    if (run.global_step() == kills_at) throw Killed{};
  }
};

struct Setup {
  Learner model;
  Watcher watcher;
  std::optional<fulmen::ModelCheckpoint> saver;
  std::optional<fulmen::ModelCheckpoint> other_saver;
  std::optional<fulmen::CheckpointOnSignal> on_signal;
  std::optional<fulmen::CheckpointOnException> on_exception;
  std::optional<fulmen::EarlyStopping> early_stopping;
  std::optional<fulmen::WeightAveraging> averaging;
  std::optional<fulmen::ReplayBuffer<torch::Tensor>> replay;
  Batch data = numbered_rows(40);
  std::int64_t batch_size = 4;
  support::Batches held_out = support::batches(1);

  void save(const fulmen::ModelCheckpointOptions& options) { (saver ? other_saver : saver).emplace(options); }

  template <class Strategy = fulmen::SingleDevice>
  auto trainer(const fulmen::TrainerOptions& options, Strategy strategy = {}) {
    return fulmen::Trainer<fulmen::Cpu, Strategy>{options, {}, std::move(strategy)}.with(
        std::ref(watcher), std::ref(saver), std::ref(other_saver), std::ref(on_signal), std::ref(on_exception),
        std::ref(early_stopping), std::ref(averaging), std::ref(replay));
  }

  [[nodiscard]] fulmen::TensorLoader<Batch> loader() const {
    return fulmen::TensorLoader{data, {.batch_size = batch_size, .seed = 3, .shuffle = true}};
  }

  fulmen::FitResult fit(const fulmen::TrainerOptions& options, const std::optional<std::filesystem::path>& from = {}) {
    return trainer(options).fit(model, loader(), held_out, {.ckpt_path = from});
  }
};

}  // namespace hardening
