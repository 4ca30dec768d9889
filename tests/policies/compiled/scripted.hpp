#pragma once

// One module for all tests of capture, whose step is chosen at run time, so that few trainers are instantiated.

#include "support/pch.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <fulmen/capture.hpp>
#include <fulmen/compile.hpp>

#include "support/warnings.hpp"

namespace capture_tests {

using torch::Tensor;
using Batch = std::tuple<Tensor, Tensor>;
using Output = std::optional<fulmen::StepOutput>;

struct Scripted : fulmen::Module {
  std::function<Output(const Tensor& x, const Tensor& y)> step;
  std::function<void(std::int64_t batches_so_far)> before_batch;
  std::function<void(const Tensor& loss)> before_backward;
  std::vector<Tensor> unregistered;  ///< More for the optimizer.
  double member = 0;
  std::int64_t batch_idx = 0;

  /// What hooks saw, in order.
  struct Seen {
    std::int64_t batches = 0;
    std::vector<Tensor> gradients;
    std::vector<Tensor> losses;
    std::vector<double> logged;
  };
  std::shared_ptr<Seen> seen = std::make_shared<Seen>();

  template <class Layer>
  Layer add(const Layer& layer) {
    return register_module(std::to_string(children().size()), layer);
  }

  Output training_step(const Batch& batch, std::int64_t index) {
    batch_idx = index;
    return step(std::get<0>(batch), std::get<1>(batch));
  }

  void on_train_batch_start() {
    if (before_batch) before_batch(seen->batches);
    ++seen->batches;
  }
  void on_before_backward(const Tensor& loss) const {
    if (before_backward) before_backward(loss);
  }
  // Neither hook copies, so they also show that a replay never overwrites what it has handed out.
  void on_after_backward() {
    if (seen->batches % 3 != 0) return;
    for (const Tensor& parameter : parameters()) {
      if (parameter.grad().defined()) seen->gradients.push_back(parameter.grad());
    }
  }
  void on_train_batch_end(const Output& output) {
    if (output) seen->losses.push_back(output->loss);
    for (const auto& [name, value] : context().metrics()) seen->logged.push_back(value);
  }

  auto configure_optimizers() {
    std::vector<Tensor> all = parameters();
    all.insert(all.end(), unregistered.begin(), unregistered.end());
    return fulmen::optim::Scheduled{fulmen::optim::AdamW{all, {.lr = 1e-2}},
                                    fulmen::optim::StepLR{{.gamma = 0.9, .step_size = 20}},
                                    {.interval = fulmen::Interval::step}};
  }
};

/// Gives a module its layers and its step.
using Script = std::function<void(Scripted&)>;

struct Experiment {
  Script script;
  std::vector<Batch> batches;
  fulmen::TrainerOptions options{.max_epochs = 1};
  fulmen::CompiledOptions capture{};
};

struct Outcome {
  std::vector<Tensor> state;  ///< Parameters, buffers, and the generator.
  Scripted::Seen seen;
  fulmen::CompiledStats stats;
  std::vector<std::string> warnings;
};

/// `rows` rows in batches of 8, of which the last may be short.
inline std::vector<Batch> batches_of(const Tensor& x, const Tensor& y) {
  std::vector<Batch> batches;
  for (std::int64_t row = 0; row < x.size(0); row += 8) {
    batches.emplace_back(x.slice(0, row, row + 8), y.slice(0, row, row + 8));
  }
  return batches;
}

inline std::vector<Batch> classified_rows(std::int64_t rows, torch::Dtype type = torch::kFloat) {
  torch::manual_seed(1);
  return batches_of(torch::randn({rows, 6}, type), torch::randint(3, {rows}));
}

template <class Precision = fulmen::Fp32, class Strategy>
Outcome train(const Experiment& experiment, const Strategy& strategy) {
  const support::Warnings warnings;
  fulmen::seed_everything(7);
  Scripted model;
  experiment.script(model);
  fulmen::Trainer<fulmen::Cpu, Strategy, Precision> trainer{experiment.options, {}, strategy};
  trainer.fit(model, experiment.batches);

  Outcome outcome{model.parameters(), *model.seen, {}, support::Warnings::messages()};
  for (const Tensor& buffer : model.buffers()) outcome.state.push_back(buffer);
  for (const Tensor& tensor : model.unregistered) outcome.state.push_back(tensor);
  outcome.state.push_back(at::detail::getDefaultCPUGenerator().get_state());
  if constexpr (!std::is_same_v<Strategy, fulmen::SingleDevice>)
    outcome.stats = trainer.accelerator().strategy().stats();
  return outcome;
}

/// The largest difference, which is NaN if any is.
inline double distance(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  REQUIRE(a.size() == b.size());
  const torch::NoGradGuard no_grad;
  Tensor largest = torch::zeros({}, torch::kDouble);
  for (std::size_t i = 0; i < a.size(); ++i) {
    largest = largest.maximum((a[i].to_dense().to(torch::kDouble) - b[i].to_dense().to(torch::kDouble)).abs().max());
  }
  return largest.item<double>();
}

/// Trains under `SingleDevice` and under `Captured`, and requires the same bits of all that can be observed.
template <class Precision = fulmen::Fp32>
Outcome require_as_eager(const Experiment& experiment) {
  const Outcome eager = train<Precision>(experiment, fulmen::SingleDevice{});
  Outcome captured = train<Precision>(experiment, fulmen::Captured{experiment.capture});
  CAPTURE(captured.warnings, captured.stats.replayed);
  CHECK(distance(captured.state, eager.state) == 0);
  CHECK(distance(captured.seen.losses, eager.seen.losses) == 0);
  CHECK(distance(captured.seen.gradients, eager.seen.gradients) == 0);
  CHECK(captured.seen.logged == eager.seen.logged);
  return captured;
}

/// The same, and that at least so many steps were replays.
template <class Precision = fulmen::Fp32>
fulmen::CompiledStats require_replayed(const Experiment& experiment, std::int64_t at_least) {
  const Outcome captured = require_as_eager<Precision>(experiment);
  CAPTURE(captured.warnings);
  CHECK(captured.warnings.empty());
  CHECK(captured.stats.replayed >= at_least);
  return captured.stats;
}

/// A linear classifier of `classified_rows`, whose logits go through `change`.
inline Script classifier(const std::function<Tensor(Scripted&, const Tensor& logits)>& change) {
  return [change](Scripted& self) {
    self.step = [&self, change, layer = self.add(torch::nn::Linear(6, 3))](const Tensor& x, const Tensor& y) mutable {
      const Tensor loss = torch::nn::functional::cross_entropy(change(self, layer(x)), y);
      self.log("loss", loss);
      return Output{{loss}};
    };
  };
}

inline Script classifier() {
  return classifier([](Scripted&, const Tensor& logits) { return logits; });
}

/// The script, and then more.
inline Script operator+(const Script& first, const Script& second) {
  return [=](Scripted& self) {
    first(self);
    second(self);
  };
}

}  // namespace capture_tests
