#pragma once

// The recorder's model and callback, ported. Nothing here needs Catch2, so a child process can replay a case too.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <torch/nn.h>

#include <fulmen/fulmen.hpp>

#include "cases.hpp"
#include "optimizers.hpp"
#include "schedules.hpp"

namespace parity {

using Batch = std::tuple<torch::Tensor, torch::Tensor>;

inline torch::Tensor wave(const Json& waves, const std::string& name, torch::IntArrayRef shape) {
  Fields fields{"wave " + name, Fields{"waves", waves}.require(name)};
  const auto amp = fields.require<double>("amp");
  const auto a = fields.require<double>("a");
  const auto b = fields.require<double>("b");
  const auto c = fields.require<double>("c");
  fields.finish();
  torch::Tensor values = torch::empty(shape, torch::kFloat);
  for (std::int64_t index = 0; index < values.numel(); ++index) {
    const auto k = static_cast<double>(index);
    values.data_ptr<float>()[index] = static_cast<float>(amp * std::sin((a * k) + (b * k * k) + c));
  }
  return values;
}

inline fulmen::TensorLoader<Batch> loader(const Scenario& scenario, const std::string& split, std::int64_t rows) {
  const Batch data{wave(scenario.waves, split + "_x", {rows, 4}), wave(scenario.waves, split + "_y", {rows, 2})};
  return fulmen::TensorLoader{data, {.batch_size = scenario.batch_size}};
}

inline std::string python_name(torch::ScalarType type) { return std::string{c10::getDtypeNames(type).first}; }

class Network : public fulmen::Module {
 public:
  explicit Network(const Scenario& scenario) : skipped_{scenario.skip_batches} {
    for (const auto& named : net_->named_parameters()) {
      named.value().detach().copy_(wave(scenario.waves, named.key(), named.value().sizes()));
    }
  }

  std::optional<torch::Tensor> training_step(const Batch& batch, std::int64_t batch_idx) {
    if (std::ranges::count(skipped_, batch_idx) > 0) return std::nullopt;
    const auto& [x, y] = batch;
    const torch::Tensor output = net_->forward(x);
    output_dtype = python_name(output.scalar_type());
    torch::Tensor loss = torch::mse_loss(output, y);
    log("train_loss", loss, {.on_epoch = true, .on_step = true, .sync_dist = true});
    return loss;
  }

  void validation_step(const Batch& batch) {
    const auto& [x, y] = batch;
    log("val_loss", torch::mse_loss(net_->forward(x), y), {.sync_dist = true});
  }

  std::string output_dtype;

 private:
  std::vector<std::int64_t> skipped_;
  torch::nn::Sequential net_ = register_module(
      "net", torch::nn::Sequential{torch::nn::Linear{4, 8}, torch::nn::Tanh{}, torch::nn::Linear{8, 2}});
};

template <class Schedule>
class Model : public Network {
 public:
  Model(const Scenario& scenario, Schedule schedule)
      : Network{scenario}, scenario_{&scenario}, schedule_{std::move(schedule)} {}

  auto configure_optimizers() {
    return optim::Scheduled{make_optimizer(scenario_->optimizer, parameters()), schedule_, scenario_->scheduling};
  }

 private:
  const Scenario* scenario_;
  Schedule schedule_;
};

class Recorder {
 public:
  void on_before_optimizer_step(auto& run, const Network& /*module*/, const auto& optimizer) {
    lrs_[run.global_step()] = optim::learning_rates(optimizer).front();  // LBFGS comes here once per closure call
    if constexpr (requires { run.accelerator().precision().scale(); }) {
      seen_["loss_scales"].push_back(run.accelerator().precision().scale());
    }
  }

  void on_validation_end(const fulmen::RunContext& run) {
    seen_["validations"].push_back({run.current_epoch(), run.global_step()});
    seen_["val_losses"].push_back(run.metrics().at("val_loss"));
  }

  void on_fit_end(auto& run) { seen_["final_lr"] = optim::learning_rates(run.optimizers().get()).front(); }

  [[nodiscard]] Json outcome(const Network& network, const fulmen::FitResult& result) const {
    Json all = seen_;
    all["global_step"] = result.global_step;
    all["current_epoch"] = result.current_epoch;
    all["output_dtype"] = network.output_dtype;
    for (const auto& [step, lr] : lrs_) all["lrs"].push_back(lr);
    for (const auto& [name, value] : result.metrics) all["callback_metrics"][name] = value;
    for (const torch::Tensor& parameter : network.parameters()) {
      for (const torch::Tensor& value : parameter.detach().flatten().unbind()) {
        all["parameters"].push_back(value.item<double>());
      }
    }
    return all;
  }

 private:
  std::map<std::int64_t, double> lrs_;
  Json seen_{{"callback_metrics", Json::object()},
             {"loss_scales", Json::array()},
             {"lrs", Json::array()},
             {"val_losses", Json::array()},
             {"validations", Json::array()}};
};

/// One fit. Each combination of types costs seconds to compile.
template <class Strategy, class Precision, class Schedule>
Json fit(const Scenario& scenario, Strategy strategy, const Precision& precision, Schedule schedule) {
  Model model{scenario, std::move(schedule)};
  auto trainer =
      fulmen::Trainer<fulmen::Cpu, Strategy, Precision>{scenario.trainer, {}, std::move(strategy), precision}.with(
          Recorder{}, scenario.accumulation, scenario.early_stopping);
  const auto result =
      trainer.fit(model, loader(scenario, "train", scenario.train_size), loader(scenario, "val", scenario.val_size));
  return fulmen::callback<Recorder>(trainer).outcome(model, result);
}

/// Runs a case as this rank of `strategy`, and returns what happened under the keys of `expected`.
template <class Strategy = fulmen::SingleDevice>
Json replay(const Scenario& scenario, Strategy strategy = Strategy()) {
  return std::visit(
      [&](const auto& precision) {
        return is_plateau(scenario.scheduler)
                   ? fit(scenario, std::move(strategy), precision, make_plateau(scenario.scheduler))
                   : fit(scenario, std::move(strategy), precision, make_schedule(scenario.scheduler));
      },
      scenario.precision);
}

}  // namespace parity
