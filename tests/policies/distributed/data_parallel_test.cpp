#include "support/pch.hpp"
// The precompiled header comes first.

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include <fulmen/fulmen.hpp>
#include <fulmen/policies/distributed/data_parallel.hpp>

namespace data_parallel_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

/// What all replicas of a module have seen.
struct Witness {
  std::atomic<int> constructions = 0;
  std::atomic<int> wrong_modes = 0;
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::set<at::ScalarType> types;
};

enum class Quirk : std::uint8_t { none, counts_tokens, copies, grows, throws };

struct Net : Module {
  explicit Net(Witness& seen, Quirk oddity = Quirk::none) : witness{&seen}, quirk{oddity} { ++seen.constructions; }

  Net replicate() const {
    if (quirk == Quirk::copies) return *this;
    Net replica{*witness, quirk};
    if (quirk == Quirk::grows) replica.register_buffer("extra", torch::ones(2));
    return replica;
  }

  torch::Tensor forward(const torch::Tensor& x) { return head(body(x).tanh()); }

  /// With `counts_tokens`, only rows with a positive first input count.
  StepOutput loss_of(const Batch& batch) {
    const auto& [x, y] = batch;
    const torch::Tensor errors = (forward(x) - y).square().mean(1);
    if (quirk != Quirk::counts_tokens) return {errors.mean(), x.size(0)};
    const torch::Tensor counted = x.select(1, 0).gt(0);
    return {errors.masked_select(counted).mean(), counted.sum()};
  }

  StepOutput training_step(const Batch& batch) {
    observe(batch, /*trains=*/true);
    if (quirk == Quirk::throws && std::get<0>(batch).size(0) == 1) throw std::runtime_error{"a lone row"};
    StepOutput output = loss_of(batch);
    log("rows", std::get<0>(batch).size(0), {.reduce_fx = Reduction::sum});
    log("mean_y", std::get<1>(batch).mean(), {.on_epoch = true, .on_step = true});
    log("max_y", std::get<1>(batch).max(), {.reduce_fx = Reduction::max});
    return output;
  }

  void validation_step(const Batch& batch) {
    observe(batch, /*trains=*/false);
    log("val_loss", torch::mse_loss(forward(std::get<0>(batch)), std::get<1>(batch)));
  }

  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.05, .momentum = 0.9}}; }

  void observe(const Batch& batch, bool trains) {
    if (head->is_training() != trains || torch::GradMode::is_enabled() != trains) ++witness->wrong_modes;
    const std::scoped_lock lock{witness->mutex};
    witness->threads.insert(std::this_thread::get_id());
    witness->types.insert(body(std::get<0>(batch)).scalar_type());
  }

  Witness* witness;
  Quirk quirk;
  torch::nn::Linear body = register_module("body", torch::nn::Linear(4, 8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
};

std::vector<Batch> batches_of(const std::vector<std::int64_t>& sizes) {
  std::vector<Batch> batches;
  batches.reserve(sizes.size());
  for (const std::int64_t rows : sizes) batches.emplace_back(torch::randn({rows, 4}), torch::randn({rows, 2}));
  return batches;
}

torch::Tensor weights(const torch::nn::Module& module) {
  return torch::nn::utils::parameters_to_vector(module.parameters()).detach();
}

/// One update for each `window` batches, taken as one.
void train_by_hand(Net& net, const std::vector<Batch>& batches, std::size_t window) {
  torch::optim::SGD optimizer{net.parameters(), torch::optim::SGDOptions{0.05}.momentum(0.9)};
  for (std::size_t first = 0; first < batches.size(); first += window) {
    std::vector<torch::Tensor> xs;
    std::vector<torch::Tensor> ys;
    for (const auto& [x, y] : std::span{batches}.subspan(first, window)) {
      xs.push_back(x);
      ys.push_back(y);
    }
    optimizer.zero_grad();
    const StepOutput output = net.loss_of({torch::cat(xs), torch::cat(ys)});
    if (output.weight.item() > 0) output.loss.backward();
    optimizer.step();
  }
}

template <class Precision = Fp32>
auto trainer_on(int devices, TrainerOptions options = {.max_epochs = 1}) {
  return Trainer<Cpu, DataParallel, Precision>{options, Cpu{{.devices = devices}}};
}

/// Each step gives the mean of its rows, and the rows themselves.
struct Summary {
  torch::Tensor loss;
  torch::Tensor rows;
  friend auto batch_members(Summary& summary) { return std::tie(summary.loss, summary.rows); }
};

struct Plain : Module {
  Plain replicate() const { return {}; }
  Summary training_step(const torch::Tensor& x) { return {(x * scale).mean(), x}; }
  Summary validation_step(const torch::Tensor& x) { return training_step(x); }
  Summary test_step(const torch::Tensor& x) { return training_step(x); }
  torch::Tensor forward(const torch::Tensor& x) { return x * scale * 2; }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 1}}; }

  void on_train_batch_end(const Summary& output) { outputs.push_back(output); }
  void on_validation_batch_end(const Summary& output) { outputs.push_back(output); }
  void on_test_batch_end(const Summary& output) { outputs.push_back(output); }

  torch::Tensor scale = register_parameter("scale", torch::ones({}));
  std::vector<Summary> outputs;
};

struct Reducing : Plain {
  Reducing replicate() const { return {}; }
  Summary training_step_end(const Summary& parts) {
    received.push_back(parts.loss.detach());
    return {parts.loss.sum(), parts.rows};
  }
  Summary validation_step_end(const Summary& parts) { return training_step_end(parts); }
  void test_step_end(const Summary& parts) { received.push_back(parts.loss); }

  std::vector<torch::Tensor> received;
};

/// Whether the strategy's hook, which must exist, gives a result of its own.
template <class Call, class Model>
constexpr bool reduces = !std::is_void_v<decltype(Call::invoke(std::declval<fulmen::detail::DataParallelRun<Model>&>(),
                                                               std::declval<RunContext&>(), std::declval<Summary&>()))>;

static_assert(reduces<calls::training_step_end, Plain> && !reduces<calls::training_step_end, Reducing>);
static_assert(reduces<calls::validation_step_end, Plain> && !reduces<calls::validation_step_end, Reducing>);
static_assert(reduces<calls::test_step_end, Plain> && !reduces<calls::test_step_end, Reducing>);

/// Validates, tests and trains on 1, 2, 3 and 4, 8, whose means are 2 and 6, and 3.6 together.
void run_all_stages(auto& model) {
  const std::vector data{torch::tensor({1.F, 2.F, 3.F, 4.F, 8.F})};
  auto trainer = trainer_on(2);
  trainer.validate(model, data);
  trainer.test(model, data);
  trainer.fit(model, data);
  REQUIRE(model.outputs.size() == 3);
  for (const Summary& output : model.outputs) CHECK(output.rows.equal(data.front()));
}

}  // namespace

TEST_CASE("DataParallel builds its replicas once and matches one device", "[strategies]") {
  const int devices = GENERATE(1, 2, 3);
  const auto [quirk, window] = GENERATE(table<Quirk, int>({{Quirk::none, 1}, {Quirk::counts_tokens, 2}}));
  CAPTURE(devices, window);
  seed_everything(1);
  std::vector<std::int64_t> sizes(50);
  for (int step = 0; auto& rows : sizes) rows = 1 + (step++ % 8);  // uneven parts, and fewer rows than devices
  const std::vector<Batch> data = batches_of(sizes);
  const std::vector<Batch> validation = batches_of({5, 2});

  Witness witness;
  Net net{witness, quirk};
  Net again{witness, quirk};
  Net by_hand{witness, quirk};
  load_state_dict(again, state_dict(net));
  load_state_dict(by_hand, state_dict(net));
  train_by_hand(by_hand, data, window);

  auto trainer = trainer_on(devices, {.accumulate_grad_batches = window, .max_epochs = 1});
  const torch::Tensor random = at::detail::getDefaultCPUGenerator().get_state();
  const Metrics metrics = trainer.fit(net, data, validation).metrics;
  CHECK(witness.constructions == 3 + devices - 1);
  CHECK(std::ssize(witness.threads) == devices);
  CHECK(witness.wrong_modes == 0);
  CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(random));
  CHECK((weights(net) - weights(by_hand)).abs().max().item<double>() < 1e-5);

  const auto [x, y] = fulmen::detail::concatenate_batches(validation);
  const torch::Tensor last = std::get<1>(data.back());
  CHECK_THAT(metrics.at("val_loss"), WithinAbs(torch::mse_loss(by_hand.forward(x), y).item<double>(), 1e-5));
  CHECK_THAT(metrics.at("mean_y_step"), WithinAbs(last.mean().item<double>(), 1e-6));
  CHECK_THAT(metrics.at("mean_y_epoch"),
             WithinAbs(std::get<1>(fulmen::detail::concatenate_batches(data)).mean().item<double>(), 1e-6));
  CHECK(metrics.at("max_y") == last.max().item<double>());
  CHECK(metrics.at("rows") == 2);

  trainer.fit(again, data, validation);
  CHECK(weights(again).equal(weights(net)));
}

TEST_CASE("DataParallel reduces for a module without step_end hooks", "[strategies]") {
  Plain model;
  CHECK(trainer_on(3).predict(model, std::vector{torch::arange(4.)}).at(0).equal(torch::arange(4.) * 2));
  run_all_stages(model);
  for (const Summary& output : model.outputs) {
    CHECK(output.loss.dim() == 0);
    CHECK_THAT(output.loss.item<double>(), WithinAbs(3.6, 1e-6));
  }
  CHECK_THAT(model.scale.item<double>(), WithinAbs(1 - 3.6, 1e-6));
}

TEST_CASE("DataParallel leaves reducing to a module's step_end hooks", "[strategies]") {
  Reducing model;
  run_all_stages(model);
  const torch::Tensor per_replica = torch::tensor({2.F, 6.F});
  REQUIRE(model.received.size() == 3);
  for (const torch::Tensor& received : model.received) CHECK(received.equal(per_replica));
  CHECK(model.outputs[0].loss.item<double>() == 8);
  CHECK(model.outputs[1].loss.equal(per_replica));  // a hook that returns nothing leaves the output as it was
  CHECK(model.outputs[2].loss.item<double>() == 8);
  CHECK_THAT(model.scale.item<double>(), WithinAbs(1 - 8, 1e-6));
}

TEST_CASE("DataParallel's threads compute in the trainer's precision, and call no callback", "[strategies]") {
  Witness witness;
  Net net{witness};
  struct Spans {
    void on_span(RunContext& /*run*/, Net& /*net*/, const Span& /*span*/) {
      const std::scoped_lock lock{mutex};
      threads.insert(std::this_thread::get_id());
    }
    std::mutex mutex;
    std::set<std::thread::id> threads;
  } spans;
  trainer_on<Bf16Mixed>(2).with(std::ref(spans)).fit(net, batches_of({4}));
  CHECK(spans.threads == std::set{std::this_thread::get_id()});
  CHECK(witness.threads.size() == 2);
  CHECK(witness.types == std::set{at::kBFloat16});
}

TEST_CASE("DataParallel explains what it cannot split or replicate", "[strategies]") {
  Witness witness;
  const auto fit = [&](Quirk quirk, const std::vector<Batch>& data) {
    Net net{witness, quirk};
    trainer_on(2).fit(net, data, data);
  };
  CHECK_THROWS_WITH(fit(Quirk::copies, batches_of({4})), ContainsSubstring("Return a newly constructed module"));
  CHECK_THROWS_WITH(fit(Quirk::grows, batches_of({4})), ContainsSubstring("replicate() has 'extra' [2]"));
  CHECK_THROWS_WITH(fit(Quirk::throws, batches_of({3})), "a lone row");
  CHECK_THROWS_WITH(fit(Quirk::none, {{torch::ones({4, 4}), torch::ones({3, 2})}}), ContainsSubstring("got 4 and 3"));
  CHECK_THROWS_WITH(fit(Quirk::none, {{torch::ones({}), torch::ones({})}}), ContainsSubstring("no tensor with rows"));
}

}  // namespace data_parallel_test
