#include "support/pch.hpp"

#include "support/scripted.hpp"
#include "support/warnings.hpp"

namespace optimization_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using support::Batch;
using support::batches;
using support::Line;
using support::Lines;
using support::Output;
using support::Rig;

Batch joined(const support::Batches& all, std::ptrdiff_t first, std::ptrdiff_t last) {
  std::vector<torch::Tensor> inputs;
  std::vector<torch::Tensor> targets;
  for (const auto& [x, y] : std::span{all.begin() + first, all.begin() + last}) {
    inputs.push_back(x);
    targets.push_back(y);
  }
  return {torch::cat(inputs), torch::cat(targets)};
}

TEST_CASE("a window's update is that of its batches joined, even if it is short", "[loops]") {
  const auto data = batches(5);
  Rig rig;
  const TrainerOptions options{.accumulate_grad_batches = 3, .max_epochs = 2};
  CHECK((GENERATE(false, true) ? rig.fit_stream(options, data) : rig.fit(options, data)).global_step == 4);
  Line expected;
  for (int epoch = 0; epoch < 2; ++epoch) {
    expected.descend(expected.loss(joined(data, 0, 3)), 0.1);
    expected.descend(expected.loss(joined(data, 3, 5)), 0.1);
  }
  CHECK(support::distance(rig.model, expected) < 1e-6);
}

TEST_CASE("lightning_compatible divides a short window by the nominal one", "[loops]") {
  const auto data = batches(2);
  Rig rig;
  rig.fit({.accumulate_grad_batches = 3, .lightning_compatible = true, .max_epochs = 1}, data);
  Line expected;
  expected.descend((expected.loss(data[0]) + expected.loss(data[1])) / 3, 0.1);
  CHECK(support::distance(rig.model, expected) < 1e-6);
}

TEST_CASE("an AccumulationSchedule sets the window by epoch", "[loops]") {
  Rig rig;
  rig.accumulation = {{1, 4}, {3, 2}};
  std::vector<std::int64_t> steps;
  rig.script.epoch_end = [&](RunContext& run) { steps.push_back(run.global_step()); };
  rig.fit({.max_epochs = 4}, batches(5));
  CHECK(steps == std::vector<std::int64_t>{5, 7, 9, 12});
}

TEST_CASE("batches of 1 and 9 tokens update as one of 10, and weight 0 adds nothing", "[loops]") {
  const auto data = batches({1, 0, 9});  // the loss of the empty batch is NaN
  const bool as_tensor = GENERATE(false, true);
  const support::Warnings warnings;
  Rig rig;
  rig.model.train = [&](const Batch& batch, std::int64_t) -> Output {
    const std::int64_t tokens = std::get<0>(batch).size(0);
    if (as_tensor) return StepOutput{rig.model.loss(batch), torch::tensor(tokens)};
    return StepOutput{rig.model.loss(batch), tokens};
  };
  rig.fit({.accumulate_grad_batches = 3, .max_epochs = 1}, data);
  Line expected;
  expected.descend(expected.loss(joined(data, 0, 3)), 0.1);
  CHECK(support::distance(rig.model, expected) < 1e-6);
  CHECK(warnings.messages().empty());
}

TEST_CASE("a heavy batch after a light one is not multiplied up", "[loops]") {
  const auto data = batches(2);
  Rig rig;
  std::vector<double> factors;
  rig.model.train = [&](const Batch& batch, std::int64_t index) -> Output {
    const auto loss = rig.model.loss(batch);
    loss.register_hook([&](const torch::Tensor& factor) { factors.push_back(factor.item<double>()); });
    return StepOutput{loss, index == 0 ? 1 : 127};
  };
  rig.fit({.accumulate_grad_batches = 2, .max_epochs = 1}, data);
  CHECK(std::ranges::max(factors) <= 1);
  Line expected;
  expected.descend((expected.loss(data[0]) + expected.loss(data[1]) * 127) / 128, 0.1);
  CHECK(support::distance(rig.model, expected) < 1e-6);
}

TEST_CASE("a skipped batch does not count in its window, and an empty window does not move the schedule", "[loops]") {
  const auto data = batches(6);
  Rig rig;
  rig.model.gamma = 0.5;
  rig.model.train = [&](const Batch& batch, std::int64_t index) -> Output {
    return index >= 1 && index <= 3 ? Output{} : StepOutput{rig.model.loss(batch)};
  };
  CHECK(rig.fit({.accumulate_grad_batches = 2, .max_epochs = 1}, data).global_step == 3);
  Line expected;
  expected.descend(expected.loss(data[0]), 0.1);
  expected.descend(expected.loss(joined(data, 4, 6)), 0.05);
  CHECK(support::distance(rig.model, expected) < 1e-6);
}

TEST_CASE("a schedule's frequency counts updates or epochs", "[loops]") {
  Rig rig;
  rig.model.gamma = 0.5;
  SECTION("updates, across epochs") {
    rig.model.schedule = {.frequency = 2, .interval = Interval::step};
    rig.fit({.max_epochs = 2}, batches(3));
    CHECK(rig.script.rates == std::vector{0.1, 0.1, 0.05, 0.05, 0.025, 0.025});
  }
  SECTION("epochs, also of unknown length") {
    rig.model.schedule = {.frequency = 2};
    rig.fit_stream({.max_epochs = 3}, batches(2));
    CHECK(rig.script.rates == std::vector{0.1, 0.1, 0.1, 0.1, 0.05, 0.05});
  }
}

TEST_CASE("clipping matches LibTorch's, after the norms are taken", "[loops]") {
  const auto algorithm = GENERATE(ClipAlgorithm::norm, ClipAlgorithm::value);
  const double limit = GENERATE(0.05, 1000.0, 0.0, -1.0);
  const auto data = batches(1);
  Rig rig;
  rig.model.register_parameter("tied", rig.model.weight);
  const Metrics metrics =
      rig.fit({.gradient_clip_algorithm = algorithm, .gradient_clip_val = limit, .max_epochs = 1, .track_grad_norm = 2},
              data)
          .metrics;

  Line expected;
  expected.loss(data[0]).backward();
  const auto weight_norm = expected.weight.grad().norm().item<double>();
  const auto bias_norm = expected.bias.grad().norm().item<double>();
  if (limit > 0 && algorithm == ClipAlgorithm::norm) torch::nn::utils::clip_grad_norm_(expected.parameters(), limit);
  if (limit > 0 && algorithm == ClipAlgorithm::value) torch::nn::utils::clip_grad_value_(expected.parameters(), limit);
  torch::optim::SGD{expected.parameters(), 0.1}.step();
  CHECK(torch::allclose(rig.model.weight, expected.weight, 0, 1e-7));
  CHECK(torch::allclose(rig.model.bias, expected.bias, 0, 1e-7));
  CHECK_THAT(metrics.at("grad_2.0_norm|weight"), WithinAbs(weight_norm, 5.1e-5));  // the script's separator
  CHECK_THAT(metrics.at("grad_2.0_norm_total_epoch"), WithinAbs(std::hypot(weight_norm, bias_norm), 5.1e-5));
}

TEST_CASE("a loss that cannot be used is named", "[loops]") {
  Rig rig;
  const auto refusal = [&](const std::function<Output(torch::Tensor)>& spoil) {
    rig.model.train = [&](const Batch& batch, std::int64_t) { return spoil(rig.model.loss(batch)); };
    return support::message_of([&] { rig.fit({}, batches(1)); });
  };
  CHECK_THAT(refusal([](auto loss) { return StepOutput{loss.expand({2, 3})}; }), ContainsSubstring("shape [2, 3]"));
  CHECK_THAT(refusal([](auto loss) { return StepOutput{loss.detach()}; }),
             ContainsSubstring("depends on no parameter"));
  CHECK_THAT(refusal([](auto loss) { return StepOutput{loss, -1}; }), ContainsSubstring("at least 0, got -1"));
  CHECK_THAT(refusal([](auto loss) { return StepOutput{loss, torch::ones(2)}; }), ContainsSubstring("one element"));
  CHECK(support::distance(rig.model, Line{}) == 0);
}

TEST_CASE("the first loss that is not finite gets one warning, which names its step", "[loops]") {
  const support::Warnings warnings;
  Rig rig;
  rig.model.train = [&](const Batch& batch, std::int64_t) -> Output {
    return StepOutput{rig.model.loss(batch) / (rig.model.context().global_step() >= 4 ? 0 : 1)};
  };
  rig.fit({.max_epochs = 3, .on_non_finite = fulmen::NonFinite::warn}, batches(3));
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("loss is inf at step 4 (epoch 1, batch 1)"));
}

/// The weight and the bias have an optimizer each.
struct Pair : Line {
  std::vector<std::pair<bool, bool>> learning;
  std::vector<std::size_t> outputs_per_batch;
  bool fails = false;

  torch::Tensor training_step(const Batch& batch, std::int64_t, std::int64_t optimizer_idx) {
    learning.emplace_back(weight.requires_grad(), bias.requires_grad());
    if (fails) throw std::domain_error{"step"};
    return loss(batch) * (optimizer_idx + 1);
  }
  void training_epoch_end(const std::vector<std::vector<torch::Tensor>>& outputs) {
    for (const auto& batch : outputs) outputs_per_batch.push_back(batch.size());
  }
  // [several-optimizers]
  auto configure_optimizers() {
    return std::tuple{optim::SGD{{weight}, {.lr = 0.1}}, std::make_unique<torch::optim::SGD>(std::vector{bias}, 0.2)};
  }
  // [/several-optimizers]
};

TEST_CASE("several optimizers take turns, toggled, and count as one step", "[loops]") {
  const auto data = batches(2);
  Pair model;
  Trainer<> trainer{{.max_epochs = 1, .track_grad_norm = std::numeric_limits<double>::infinity()}};
  const FitResult result = trainer.fit(model, data);

  Line expected;
  for (const Batch& batch : data) {
    expected.weight.detach().sub_(torch::autograd::grad({expected.loss(batch)}, {expected.weight})[0], 0.1);
    expected.bias.detach().sub_(torch::autograd::grad({expected.loss(batch) * 2}, {expected.bias})[0], 0.2);
  }
  CHECK(support::distance(model, expected) < 1e-7);
  CHECK(result.global_step == 2);
  CHECK(model.learning ==
        std::vector<std::pair<bool, bool>>{{true, false}, {false, true}, {true, false}, {false, true}});
  CHECK(model.outputs_per_batch == std::vector<std::size_t>{2, 2});
  CHECK(result.metrics.contains("grad_inf_norm/weight/optimizer_idx_0"));
  CHECK(result.metrics.contains("grad_inf_norm_total/optimizer_idx_1"));
  CHECK_FALSE(result.metrics.contains("grad_inf_norm/weight/optimizer_idx_1"));

  model.fails = true;
  CHECK_THROWS_AS(trainer.fit(model, data), std::domain_error);
  CHECK((model.weight.requires_grad() && model.bias.requires_grad()));
}

struct Noting : Line {
  Lines notes;
  void on_before_zero_grad() { notes.emplace_back("zero"); }
  void on_before_backward() { notes.emplace_back("before"); }
  void on_after_backward() { notes.emplace_back("after"); }
  void on_before_optimizer_step() { notes.emplace_back("step"); }
};

struct Manual : Noting {
  static constexpr bool automatic_optimization = false;

  void training_step(const Batch& batch, auto& optimizers, std::int64_t batch_idx) {
    const auto value = loss(batch);
    optimizers.backward(value, {.retain_graph = true});
    optimizers.backward(value.square());
    if (batch_idx % 2 == 0) return;  // accumulates over two batches
    optimizers.step(0);
    optimizers.zero_grad(0);
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("manual optimization fires the same hooks, and refuses the trainer's clipping and accumulation", "[loops]") {
  const auto data = batches(2);
  Manual model;
  const auto fit = [&](const TrainerOptions& options) { return Trainer<>{options}.fit(model, data); };
  CHECK_THAT(support::message_of([&] { fit({.gradient_clip_val = 0.5}); }),
             ContainsSubstring("gradient_clip_val = 0.5"));
  CHECK_THAT(support::message_of([&] { fit({.accumulate_grad_batches = 2}); }),
             ContainsSubstring("accumulate_grad_batches = 2"));
  CHECK(fit({.max_epochs = 1}).global_step == 1);
  CHECK(model.notes ==
        Lines{"before", "after", "before", "after", "before", "after", "before", "after", "step", "zero"});

  Line expected;
  const auto first = expected.loss(data[0]);
  const auto second = expected.loss(data[1]);
  expected.descend(first + first.square() + second + second.square(), 0.1);
  CHECK(support::distance(model, expected) < 1e-6);
}

struct Bypassing : Line {
  static constexpr bool automatic_optimization = false;
  BackwardOptions options;

  void training_step(const Batch& batch, auto& optimizers) {
    optimizers.backward(loss(batch), options);
    optimizers.get().step();
  }
  void backward(const torch::Tensor& value) { value.backward(); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("manual optimization tells of steps and options that it cannot see through", "[loops]") {
  const support::Warnings warnings;
  const auto data = batches(1);
  Bypassing model;
  Trainer<> trainer{{.max_epochs = 2}};
  trainer.fit(model, data);
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("never optimizers.step(i)"));
  model.options = {.inputs = {model.bias}};
  CHECK_THAT(support::message_of([&] { trainer.fit(model, data); }), ContainsSubstring("would ignore the options"));
}

/// Differentiates the gradient of `bias³`, and keeps that second derivative.
struct SecondOrder : Line {
  static constexpr bool automatic_optimization = false;
  double curvature = 0;

  void training_step(const Batch& /*batch*/, auto& optimizers) {
    optimizers.backward(bias.pow(3).sum(), {.create_graph = true});
    curvature = torch::autograd::grad({bias.grad().sum()}, {bias}).front().template item<double>();
    optimizers.step(0);
    optimizers.zero_grad(0);
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("create_graph gives gradients that can be differentiated", "[loops]") {
  SecondOrder model;
  Trainer<>{{.max_epochs = 1}}.fit(model, batches(1));
  CHECK_THAT(model.curvature, WithinAbs(6 * 0.1, 1e-6));
  CHECK_THAT(model.bias.item<double>(), WithinAbs(0.1 - (0.1 * 3 * 0.1 * 0.1), 1e-6));
}

struct Quasi : Noting {
  auto training_step(const Batch& batch) { return loss(batch); }
  std::unique_ptr<torch::optim::Optimizer> configure_optimizers() {
    return std::make_unique<torch::optim::LBFGS>(parameters(), torch::optim::LBFGSOptions{0.3}.max_iter(3));
  }
};

TEST_CASE("LBFGS repeats the step and its hooks for each closure call, even behind its base class", "[loops]") {
  const auto data = batches(std::vector<std::int64_t>{8});
  Quasi model;
  CHECK_THAT(support::message_of([&] { Trainer<>{{.accumulate_grad_batches = 2}}.fit(model, data); }),
             ContainsSubstring("accumulate_grad_batches = 2 cannot be used with LBFGS"));
  CHECK(Trainer<>{{.max_epochs = 2}}.fit(model, data).global_step == 2);

  Quasi expected;
  const auto optimizer = expected.configure_optimizers();
  for (int step = 0; step < 2; ++step) {
    optimizer->step([&] {
      expected.notes.insert(expected.notes.end(), {"zero", "before", "after", "step"});
      optimizer->zero_grad();
      auto value = expected.loss(data[0]);
      value.backward();
      return value;
    });
  }
  CHECK(expected.notes.size() == 24);
  CHECK(model.notes == expected.notes);
  CHECK(support::distance(model, expected) == 0);
}

/// A plain module, whose step leaves the loss to `training_step_end`.
struct Staged : torch::nn::Module {
  struct Result {
    torch::Tensor loss;
    int rows = 0;
  };
  std::shared_ptr<Line> line = register_module("line", std::make_shared<Line>());
  std::vector<Result> kept;
  bool calls_closure = true;

  Batch training_step(const Batch& batch) { return batch; }
  std::optional<Result> training_step_end(const Batch& batch) {
    const auto rows = static_cast<int>(std::get<0>(batch).size(0));
    line->log("rows", rows);
    return rows == 1 ? std::nullopt : std::optional{Result{line->loss(batch), rows}};
  }
  void training_epoch_end(const std::vector<Result>& outputs) { kept = outputs; }
  void optimizer_step(auto& optimizer, auto& closure) {
    if (calls_closure) optimizer.step(closure);
  }
  auto configure_optimizers() { return optim::SGD{{line->weight, line->bias}, {.lr = 0.1}}; }
};

struct ManualQuasi : Quasi {
  static constexpr bool automatic_optimization = false;
  void training_step(const Batch&, auto& optimizers) { optimizers.step(0); }
};

TEST_CASE("stepping LBFGS by hand without a closure is refused", "[loops]") {
  ManualQuasi model;
  CHECK_THAT(support::message_of([&] { Trainer<>{}.fit(model, batches(1)); }), ContainsSubstring("needs a closure"));
}

struct Zeroing : Line {
  std::optional<torch::Tensor> training_step(const Batch& batch, int index) {
    return index == 0 ? std::optional{loss(batch)} : std::nullopt;
  }
  void optimizer_zero_grad(torch::optim::SGD& optimizer) { optimizer.zero_grad(/*set_to_none=*/false); }
  auto configure_optimizers() { return torch::optim::SGD{parameters(), torch::optim::SGDOptions{0.1}.momentum(0.9)}; }
};

TEST_CASE("without a loss not even momentum moves the weights", "[loops]") {
  const auto data = batches(3);
  Zeroing model;
  Trainer<>{{.max_epochs = 1}}.fit(model, data);
  Line expected;
  expected.descend(expected.loss(data[0]), 0.1);
  CHECK(support::distance(model, expected) < 1e-7);
}

TEST_CASE("training_step_end may make the loss, and training_epoch_end gets detached outputs", "[loops]") {
  const auto data = batches({2, 1, 3});
  const auto model = std::make_shared<Staged>();
  CHECK(Trainer<>{{.max_epochs = 1}}.fit(model, data).metrics.at("rows") == 3);
  Line expected;
  REQUIRE(model->kept.size() == 2);
  CHECK(model->kept[0].loss.item<float>() == expected.loss(data[0]).item<float>());
  CHECK((model->kept[1].rows == 3 && !model->kept[1].loss.requires_grad()));
  for (const int index : {0, 2}) expected.descend(expected.loss(data[index]), 0.1);
  CHECK(support::distance(*model, expected) < 1e-7);

  model->calls_closure = false;
  CHECK_THAT(support::message_of([&] { Trainer<>{}.fit(model, data); }), ContainsSubstring("closure was not called"));
}

}  // namespace

}  // namespace optimization_test
