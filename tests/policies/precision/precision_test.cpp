#include "support/pch.hpp"

#include <ATen/autocast_mode.h>

#include "support/line.hpp"

namespace precision_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using support::Batch;
using support::batches;
using support::Line;
using support::Lines;

bool autocasting() { return at::autocast::is_autocast_enabled(torch::kCPU); }

struct Typed : Line {
  torch::Tensor counter = register_buffer("counter", torch::zeros(1, torch::kLong));
  torch::Tensor mean = register_buffer("mean", torch::zeros(1));
  std::set<torch::ScalarType> products;
  std::function<torch::Tensor(torch::Tensor, std::int64_t)> adjust = [](auto value, auto) { return value; };
  std::vector<torch::Tensor> gradients_after_backward;
  std::vector<torch::Tensor> gradients_before_step;
  std::vector<torch::Tensor> weights;
  std::vector<double> rates;
  bool autocast_outside_step = false;

  torch::Tensor training_step(const Batch& batch, std::int64_t index) {
    const auto product = torch::linear(std::get<0>(batch), weight, bias);
    products.insert(product.scalar_type());
    return adjust(torch::mse_loss(product, std::get<1>(batch)), index);
  }
  void validation_step(const Batch& batch) { products.insert(torch::linear(std::get<0>(batch), weight).scalar_type()); }
  void on_after_backward() {
    autocast_outside_step |= autocasting();
    gradients_after_backward.push_back(weight.grad().clone());
  }
  void on_before_optimizer_step(auto& optimizer) {
    gradients_before_step.push_back(weight.grad().clone());
    rates.push_back(optim::learning_rates(optimizer)[0]);
  }
  void on_train_batch_end() { weights.push_back(weight.detach().clone()); }
  auto configure_optimizers() {
    return optim::Scheduled{optim::SGD{parameters(), {.lr = 0.1, .momentum = 0.5}},
                            optim::ExponentialLR{{.gamma = 0.5}},
                            {.interval = Interval::step}};
  }
};

/// `Typed`'s training as a plain loop, with `forward` in place of the precision.
void train_by_hand(Line& model, const support::Batches& data,
                   const std::function<torch::Tensor(const Batch&)>& forward) {
  torch::optim::SGD optimizer{model.parameters(), torch::optim::SGDOptions{0.1}.momentum(0.5)};
  for (const Batch& batch : data) {
    optimizer.zero_grad();
    forward(batch).backward();
    optimizer.step();
    optimizer.param_groups()[0].options().set_lr(optimizer.param_groups()[0].options().get_lr() / 2);
  }
}

TEST_CASE("Fp64 casts floating tensors only, and equals a plain float64 loop", "[precision]") {
  const auto data = batches(5);
  Typed model;
  Trainer<Cpu, SingleDevice, Fp64>{{.max_epochs = 1}}.fit(model, data, data);
  CHECK(model.products == std::set{torch::kDouble});
  CHECK((model.mean.scalar_type() == torch::kDouble && model.counter.scalar_type() == torch::kLong));
  CHECK(std::get<0>(data[0]).scalar_type() == torch::kFloat);

  Line expected;
  expected.to(torch::kDouble);
  train_by_hand(expected, data, [&](const Batch& batch) {
    return expected.loss({std::get<0>(batch).to(torch::kDouble), std::get<1>(batch).to(torch::kDouble)});
  });
  CHECK(support::distance(model, expected) < 1e-14);
}

TEST_CASE("Bf16Mixed multiplies in bfloat16 with the latest float32 weights, inside steps only", "[precision]") {
  const auto data = batches(20);
  Typed model;
  Trainer<Cpu, SingleDevice, Bf16Mixed> trainer{{.max_epochs = 1}};
  trainer.fit(model, data, data);
  CHECK(model.products == std::set{torch::kBFloat16});
  CHECK(model.weight.scalar_type() == torch::kFloat);
  CHECK_FALSE((model.autocast_outside_step || autocasting()));

  Line expected;
  train_by_hand(expected, data, [&](const Batch& batch) {
    const auto half = [](const torch::Tensor& tensor) { return tensor.to(torch::kBFloat16); };
    const auto product = torch::linear(half(std::get<0>(batch)), half(expected.weight), half(expected.bias));
    return torch::mse_loss(product.to(torch::kFloat), std::get<1>(batch));
  });
  CHECK(support::distance(model, expected) < 1e-6);

  model.adjust = [](auto, auto) -> torch::Tensor { throw std::domain_error{"step"}; };
  CHECK_THROWS_AS(trainer.fit(model, data, data), std::domain_error);
  CHECK((!autocasting() && at::autocast::is_autocast_cache_enabled()));
}

using Scaled = Trainer<Cpu, SingleDevice, Fp16Mixed>;

TEST_CASE("an overflow changes neither weights, optimizer nor schedule, and lowers the scale", "[precision]") {
  auto data = batches(5);
  Typed model;
  model.adjust = [](const torch::Tensor& value, std::int64_t index) { return index == 2 ? value * 1e6 : value; };
  // [scaler]
  Trainer<Cpu, SingleDevice, Fp16Mixed> trainer{{.max_epochs = 1}, {}, {}, Fp16Mixed{{.init_scale = 1024}}};
  // [/scaler]
  CHECK(trainer.fit(model, data, data).global_step == 5);
  CHECK(model.products == std::set{torch::kHalf});
  CHECK(trainer.accelerator().precision().scale() == 512);
  CHECK(model.weights[2].equal(model.weights[1]));
  CHECK(model.rates == std::vector{0.1, 0.05, 0.025, 0.025, 0.0125});

  Typed without_that_batch;
  data.erase(data.begin() + 2);
  trainer.fit(without_that_batch, data, data);
  CHECK(trainer.accelerator().precision().scale() == 1024);
  CHECK(support::distance(model, without_that_batch) < 1e-7);
}

TEST_CASE("on_before_optimizer_step sees the window's true gradient, before norm and clipping", "[precision]") {
  const auto data = batches(2);
  Typed model;
  Scaled trainer{{.accumulate_grad_batches = 2, .gradient_clip_val = 0.01, .max_epochs = 1, .track_grad_norm = 2},
                 {},
                 {},
                 Fp16Mixed{{.growth_interval = 1, .init_scale = 256}}};
  const Metrics metrics = trainer.fit(model, data, data).metrics;

  Line expected;
  ((expected.loss(data[0]) + expected.loss(data[1])) / 2).backward();
  REQUIRE(model.gradients_after_backward.size() == 2);
  REQUIRE(model.gradients_before_step.size() == 1);
  CHECK(model.gradients_after_backward[1].equal(model.gradients_before_step[0] * 256));
  CHECK(torch::allclose(model.gradients_before_step[0], expected.weight.grad(), 0, 2e-3));  // float16 has 11 bits
  CHECK_THAT(metrics.at("grad_2.0_norm/weight"),
             Catch::Matchers::WithinAbs(model.gradients_before_step[0].norm().item<double>(), 5.1e-5));
  CHECK(support::distance(model, Line{}) <= 0.1 * 0.01);
  CHECK(trainer.accelerator().precision().scale() == 512);
}

/// One backward pass serves two optimizers, and the scale grows between their steps.
struct TwoSteps : Line {
  static constexpr bool automatic_optimization = false;
  std::vector<torch::Tensor> biases_seen;

  void training_step(const Batch& batch, auto& optimizers) {
    optimizers.backward(loss(batch));
    optimizers.step(0);
    optimizers.step(1);
    log("after", loss(batch));
  }
  void on_before_optimizer_step(auto&, std::int64_t index) {
    if (index == 1) biases_seen.push_back(bias.grad().clone());
  }
  auto configure_optimizers() { return std::pair{optim::SGD{{weight}, {.lr = 0.1}}, optim::SGD{{bias}, {.lr = 0.1}}}; }
};

TEST_CASE("manual optimization under a scaler uses true gradients and fresh weights", "[precision]") {
  const auto data = batches(1);
  TwoSteps model;
  const Metrics metrics =
      Scaled{{.max_epochs = 1}, {}, {}, Fp16Mixed{{.growth_interval = 1, .init_scale = 64}}}.fit(model, data).metrics;
  Line expected;
  const auto gradient = torch::autograd::grad({expected.loss(data[0])}, {expected.bias})[0];
  expected.descend(expected.loss(data[0]), 0.1);
  CHECK(torch::allclose(model.biases_seen.at(0), gradient, 0, 2e-3));
  CHECK(support::distance(model, expected) < 2e-4);
  CHECK_THAT(metrics.at("after"), Catch::Matchers::WithinAbs(expected.loss(data[0]).item<double>(), 2e-3));
}

/// Replaces every member of the contract that has a default which does something.
struct Own {
  static constexpr torch::ScalarType compute_type = torch::kFloat;
  static inline std::string scope;

  static auto enter(const char* name) { return fulmen::detail::ScopedValue<std::string>{scope, name}; }
  auto forward_context(RunContext&) { return enter("forward"); }
  auto train_step_context(RunContext&) { return enter("train"); }
  auto predict_step_context(RunContext&) { return enter("predict"); }

  void connect(RunContext&, auto&, auto& optimizers) {
    optimizers.for_each([](auto& optimizer, std::int64_t) { optim::set_learning_rate(optimizer, 0, 1); });
  }
  torch::Tensor pre_backward(RunContext&, const torch::Tensor& loss) { return loss * 3; }
  torch::Tensor post_backward(RunContext&, const torch::Tensor&) { return torch::tensor(42); }
  std::vector<torch::Tensor> main_params(auto& run, auto&) { return {run.module().bias}; }
  void clip_grad_by_norm(RunContext&, const std::vector<torch::Tensor>& parameters, double limit) {
    for (const auto& parameter : parameters) parameter.grad().fill_(limit);
  }
};

struct Scoped : Line {
  Lines scopes;
  Metrics norms;
  auto training_step(const Batch&) { return scopes.push_back(Own::scope), weight.sum() + bias.sum(); }
  void validation_step(const Batch&) { scopes.push_back(Own::scope); }
  void predict_step(const Batch&) { scopes.push_back(Own::scope); }
  void on_before_backward() { scopes.push_back(Own::scope); }
  void log_grad_norm(const Metrics& given) { norms = given; }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("a user's precision replaces what it defines", "[precision]") {
  STATIC_CHECK((precision_v<Own> == 32 && precision_v<Fp64> == 64 && precision_v<Bf16Mixed> == 16));
  const auto data = batches(1);
  Scoped model;
  Trainer<Cpu, SingleDevice, Own> trainer{{.gradient_clip_val = 0.5, .track_grad_norm = 1}};
  auto run = trainer.start(model);
  CHECK(run.step(data[0]).loss.item<int>() == 42);
  run.validate(data);
  run.predict(data);
  CHECK(model.scopes == Lines{"train", "", "forward", "predict"});
  CHECK(model.norms == Metrics{{"grad_1.0_norm/bias", 3}, {"grad_1.0_norm_total", 3}});
  CHECK(model.weight.equal(Line{}.weight - 3));
  CHECK(model.bias.equal(Line{}.bias - 0.5));
}

TEMPLATE_TEST_CASE("a policy works alone on a plain module", "[precision]", Fp32, Fp64, Bf16Mixed, Bf16True,
                   Fp16Mixed) {
  using Policy = TestType;
  const auto data = batches(std::vector<std::int64_t>(12, 4));
  torch::nn::Linear model{3, 1};
  model->weight.detach().copy_(Line{}.weight);
  model->bias.detach().copy_(Line{}.bias);
  torch::optim::SGD optimizer{model->parameters(), 0.1};
  Line expected;

  const auto check_step = [&](const Batch& batch, const torch::Tensor& outputs, bool updated) {
    CHECK(outputs.scalar_type() == Policy::compute_type);
    if (updated) expected.descend(expected.loss(batch), 0.1);
  };
  StandalonePrecision precision{Policy{}, *model};
  for (const Batch& batch : data) {
    const auto [inputs, targets] = precision.convert_input(batch);
    torch::Tensor outputs;
    torch::Tensor loss;
    {
      [[maybe_unused]] const auto scope = precision.forward_context();
      outputs = model(inputs);
      loss = torch::mse_loss(outputs, targets);
    }
    optimizer.zero_grad();
    precision.backward(loss);
    const bool updated = precision.optimizer_step(optimizer);
    check_step(batch, outputs, updated);
  }
  const double epsilon = Policy::compute_type == torch::kBFloat16 ? 0x1p-7 : 0x1p-10;
  CHECK(support::distance(expected, Line{}) > 0.1);
  CHECK(support::distance(*model, expected) < (Policy::precision == 16 ? epsilon : 1e-6));
  CHECK((model->weight.scalar_type() == torch::kBFloat16) == std::is_same_v<Policy, Bf16True>);
}

TEST_CASE("the scaler's options are checked", "[precision]") {
  const auto [options, message] = GENERATE(table<Fp16MixedOptions, std::string>({
      {{.backoff_factor = 1}, "backoff_factor must be above 0 and below 1, got 1"},
      {{.growth_factor = 1}, "growth_factor must be finite and above 1, got 1"},
      {{.growth_interval = 0}, "growth_interval must be at least 1, got 0"},
      {{.init_scale = 0}, "init_scale must be positive and finite in float32, got 0"},
      {{.init_scale = std::nan("")}, "init_scale must be positive and finite in float32, got nan"},
  }));
  CHECK_THAT(support::message_of([&] { Fp16Mixed{options}; }), ContainsSubstring(message));
}

}  // namespace

}  // namespace precision_test
