#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/script_module.hpp>

#include "classifier.hpp"
#include "support/gpu.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace training_device {

namespace {

using namespace fulmen;
using namespace device_tests;
using Catch::Matchers::ContainsSubstring;
using support::difference;
using support::gpu;
using support::tolerance;

/// One type serves the CPU and a GPU, which halves the time to compile.
AutoDevice on(c10::Device device) {
  return device.is_cpu() ? AutoDevice{Cpu{}} : AutoDevice{Cuda{{.index = device.index()}}};
}

template <class P = Fp32, class S = SingleDevice>
auto trainer_on(c10::Device device, const TrainerOptions& options, support::WaitsInSteps& waits, P precision = {}) {
  return Trainer<AutoDevice, S, P>{options, on(device), {}, std::move(precision)}.with(std::ref(waits));
}

const TrainerOptions demanding{
    .accumulate_grad_batches = 2, .gradient_clip_val = 0.3, .max_epochs = 2, .track_grad_norm = 2};

template <class P>
void check_precision(double allowed) {
  Classifier on_gpu{{.has_norm = true}};
  Classifier on_cpu{{.has_norm = true}};
  const auto data = loader(24);
  const auto train = [&](Classifier& model, c10::Device device) {
    model.to(device);
    StandalonePrecision precision{P{}, model};
    optim::SGD optimizer{model.parameters(), {.lr = 0.1, .momentum = 0.5}};
    for (const Batch& batch : data.batches({})) {
      const auto [inputs, labels] = precision.convert_input(batch);
      const torch::Tensor scores = [&] {
        [[maybe_unused]] const auto scope = precision.forward_context();
        return model.forward(inputs.to(device));
      }();
      CHECK(scores.scalar_type() == P::compute_type);
      optimizer.zero_grad();
      precision.backward(torch::nn::functional::cross_entropy(scores.to(torch::kFloat), labels.to(device)) / 4);
      precision.optimizer_step(optimizer);
    }
  };
  train(on_gpu, gpu(0));
  train(on_cpu, c10::kCPU);
  CHECK(difference(on_gpu, on_cpu) <= tolerance(allowed));
  CHECK(difference(on_gpu, Classifier{{.has_norm = true}}) > 0.1);
}

template <class Optimizer>
void check_optimizer(const auto&... options) {
  Classifier on_gpu;
  Classifier on_cpu;
  const auto train = [&](Classifier& model, c10::Device device) {
    model.to(device);
    Optimizer optimizer{model.parameters(), options...};
    const Batch data = rows(12, device);
    const auto closure = [&] {
      optimizer.zero_grad();
      torch::Tensor loss = model.training_step(data);
      loss.backward();
      return loss;
    };
    for (int step = 0; step < 3; ++step) {
      optimizer.step(closure);
      optim::load_state_dict(optimizer, fulmen::detail::deep_copy(optim::state_dict(optimizer)));  // through the host
    }
  };
  train(on_gpu, gpu(0));
  train(on_cpu, c10::kCPU);
  CHECK(difference(on_gpu, on_cpu) <= tolerance(1e-3));
  CHECK(difference(on_gpu, Classifier{}) > 1e-3);
}

template <class Strategy>
void check_replay(double allowed) {
  const Traits traits{.dropout = 0.2, .has_norm = true};
  support::WaitsInSteps waits;
  Classifier eager{traits};
  trainer_on(gpu(0), demanding, waits).fit(eager, loader(80), loader(32));
  Classifier model{traits};
  auto trainer = trainer_on<Fp32, Strategy>(gpu(0), demanding, waits);
  trainer.fit(model, loader(80), loader(32));
  CHECK(trainer.accelerator().strategy().stats().fallback.value_or("") == "");
  CHECK(trainer.accelerator().strategy().stats().replayed > 30);
  CHECK(difference(model, eager) <= tolerance(allowed));
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
}

#ifndef FULMEN_NCCL  // a real GPU's memory is not ours to limit
struct Hungry : Module {
  torch::Tensor weight = register_parameter("weight", torch::ones(1));
  torch::Tensor training_step(const torch::Tensor& batch) {
    return weight.sum() + batch.new_zeros({batch.size(0), 1 << 18})[0][0];
  }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEST_CASE("find_batch_size fills a GPU's memory", "[devices]") {
  const fulmen::detail::ScopedValue limit{stand_in::capacity,
                                          stand_in::allocated[0].current + (23 << 19)};  // 11.5 rows
  Hungry model;
  const auto loader_of = [](std::int64_t size) { return TensorLoader{torch::ones(100), {.batch_size = size}}; };
  CHECK(find_batch_size(Trainer<Cuda>{}, model, loader_of) == 11);
  CHECK(model.weight.is_cpu());
}
#endif

}  // namespace

TEST_CASE("each precision and each optimizer trains on a GPU as on the CPU", "[devices]") {
  support::need_gpus(1);
  check_precision<Fp32>(1e-4);
  check_precision<Fp64>(1e-6);
  check_precision<Bf16True>(0.05);
  check_precision<Bf16Mixed>(0.05);
  check_precision<Fp16Mixed>(0.01);
  check_optimizer<optim::SGD>(optim::SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true});
  check_optimizer<optim::Adam>(optim::AdamOptions{.amsgrad = true, .lr = 0.01});
  check_optimizer<optim::AdamW>();
  check_optimizer<optim::LBFGS>(optim::LBFGSOptions{.max_iter = 2});
  check_optimizer<torch::optim::RMSprop>(torch::optim::RMSpropOptions{});
}

TEST_CASE("between reports a step never waits, wherever its data is", "[devices]") {
  support::need_gpus(1);
  const c10::Device data_on = GENERATE(c10::Device{c10::kCPU}, gpu(0));
  const Traits traits{.has_norm = true, .overflows_every = 7};
  const Fp16Mixed precision{{.growth_interval = 2, .init_scale = 256}};
  support::WaitsInSteps waits;
  Classifier on_cpu{traits};
  auto reference = trainer_on(c10::kCPU, demanding, waits, precision);
  const FitResult expected = reference.fit(on_cpu, loader(280));

  Classifier model{traits};
  auto trainer = trainer_on(gpu(0), demanding, waits, precision);
  const FitResult result = trainer.fit(model, loader(280, data_on));  // more batches than the losses' queue holds
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
  CHECK(trainer.accelerator().precision().scale() == reference.accelerator().precision().scale());
  // CUDA's autocast takes the softmax in float16, and the CPU's in float32.
  CHECK(difference(model, on_cpu) < 0.02);
  for (const char* name : {"loss", "grad_2.0_norm_total_step", "grad_2.0_norm/net.0.weight_step"}) {
    CHECK(std::abs(result.metrics.at(name) - expected.metrics.at(name)) < 0.02);
  }
}

TEST_CASE("an update that the GPU drops by itself is as one that the host drops", "[devices]") {
  support::need_gpus(1);
  const auto schedule = GENERATE(Interval::epoch, Interval::step);
  const bool counts_dropped = GENERATE(false, true);
  const Traits traits{.schedule = schedule, .overflows_every = 3};
  const Fp16Mixed precision{{.count_dropped_updates = counts_dropped, .growth_interval = 2, .init_scale = 256}};
  support::WaitsInSteps waits;
  Classifier by_host{traits};
  trainer_on(gpu(0), {.max_epochs = 2, .on_non_finite = NonFinite::skip}, waits, precision).fit(by_host, loader(40));
  waits.found.clear();
  Classifier model{traits};
  trainer_on(gpu(0), {.max_epochs = 2}, waits, precision).fit(model, loader(40));
  CHECK(waits.found.size() == (schedule == Interval::step && !counts_dropped ? 20 : 0));
  // Under on_non_finite the schedule never counts a dropped update.
  CHECK((difference(model, by_host) == 0) == (schedule == Interval::epoch || !counts_dropped));
}

TEST_CASE("a GPU drops a bad batch without a wait", "[devices]") {
  support::need_gpus(1);
  const Traits traits{.has_norm = true};
  const Batch data = rows(40);
  std::get<0>(data)[17][1] = NAN;
  const TensorLoader batches{data, {.batch_size = 4, .seed = 3, .shuffle = true}};
  const support::Warnings warnings;
  support::WaitsInSteps waits;
  Classifier on_cpu{traits};
  trainer_on(c10::kCPU, {.max_epochs = 2}, waits).fit(on_cpu, batches, loader(4));
  Classifier model{traits};
  trainer_on(gpu(0), {.max_epochs = 2}, waits).fit(model, batches, loader(4));
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
  CHECK(difference(model, on_cpu) <= tolerance(1e-3));
  CHECK(difference(model, Classifier{traits}) > 0.1);
  CHECK_THAT(support::Warnings::messages().back(), Catch::Matchers::StartsWith("2 of 20 updates"));

  std::get<0>(data).fill_(NAN);
  CHECK_THROWS_WITH(trainer_on(gpu(0), {.max_epochs = 3}, waits).fit(model, batches, loader(4)),
                    Catch::Matchers::ContainsSubstring("in a row"));
}

TEST_CASE("each metric adds up on a GPU without a wait", "[devices]") {
  support::need_gpus(1);
  const auto all_of = [](const Batch& batch) {
    using namespace fulmen::metrics;
    const torch::Tensor scores = std::get<0>(batch).narrow(1, 1, 3);
    const torch::Tensor& labels = std::get<1>(batch);
    const torch::Tensor first = scores.select(1, 0);
    return std::vector<Metric>{accuracy(scores, labels),
                               auroc(first, labels.eq(0)),
                               confusion_matrix(scores, labels),
                               f1_score(scores, labels),
                               precision(scores, labels),
                               recall(scores, labels),
                               perplexity(scores, labels),
                               mean_squared_error(first, scores.select(1, 1)),
                               mean_absolute_error(first, scores.select(1, 1)),
                               r2_score(first, scores.select(1, 1)),
                               fulmen::metrics::mean(first)};
  };
  const Batch data = rows(30, gpu(0));
  support::Waits waits;
  std::vector<Metric> metrics = all_of(data);
  for (Metric& metric : metrics) metric += metric;
  CHECK_THAT(waits.take(), Catch::Matchers::IsEmpty());
  for (std::size_t i = 0; const Metric& expected : all_of(rows(30))) {
    CHECK(metrics.at(i++).compute().allclose((expected + expected).compute(), 1e-5));
  }
}

TEST_CASE("all callbacks work on a GPU, where a resume is exact, and checkpoints move between devices", "[devices]") {
  support::need_gpus(1);
  const support::TempDir folder;
  const std::shared_ptr<std::FILE> terminal{std::tmpfile(), [](std::FILE* file) { std::fclose(file); }};
  const Traits traits{.dropout = 0.2, .has_norm = true, .overflows_every = 4};
  support::WaitsInSteps waits;
  const auto fit = [&](Classifier& model, c10::Device device, const std::string& name, const RunOptions& options) {
    TrainerOptions limits = demanding;
    limits.log_every_n_steps = 1000;
    limits.max_epochs = 3;
    return trainer_on(device, limits, waits, Fp16Mixed{{.growth_interval = 2, .init_scale = 256}})
        .with(ModelCheckpoint{{.dirpath = folder / name,
                               .every_n_train_steps = name == "whole" ? 7 : 1000,
                               .filename = "{step}",
                               .in_background = true,
                               .save_top_k = -1}},
              EarlyStopping{{.monitor = "val_loss", .patience = 9}}, WeightAveraging{}, LearningRateMonitor{},
              MemoryMonitor{}, ThroughputMonitor{}, ModelSummary{{.stream = terminal.get()}},
              Profiler{{.stream = terminal.get()}}, ProgressBar{{.stream = terminal.get()}},
              CheckpointOnSignal{{.path = folder / "signal.ckpt"}}, CsvLogger{folder / "logs"},
              TensorBoardLogger{folder / "logs"})
        .fit(model, loader(40), loader(8), options);
  };
  Classifier whole{traits};
  const FitResult expected = fit(whole, gpu(0), "whole", {});
  const RunOptions resume{.ckpt_path = folder / "whole/step=7.ckpt"};

  waits.found.clear();
  Classifier resumed{traits};
  CHECK(fit(resumed, gpu(0), "resumed", resume).metrics.at("val_loss") == expected.metrics.at("val_loss"));
  CHECK(difference(resumed, whole) == 0);
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());

  const Traits certain{.has_norm = true, .overflows_every = 4};  // the devices' generators differ
  Classifier stays{certain};
  fit(stays, gpu(0), "stays", resume);
  Classifier moves{certain};
  std::filesystem::rename(folder / "whole", folder / "from the GPU");
  fit(moves, c10::kCPU, "whole", {.ckpt_path = folder / "from the GPU/step=7.ckpt"});
  CHECK(moves.parameters().front().is_cpu());
  CHECK(difference(moves, stays) < 0.01);
  Classifier returns{certain};
  CHECK(fit(returns, gpu(0), "returns", {.ckpt_path = folder / "whole/step=14.ckpt"}).global_step == 15);
  CHECK(difference(returns, stays) < 0.01);
}

TEST_CASE("each kind of loader feeds a GPU", "[devices]") {
  support::need_gpus(1);
  const Batch data = rows(16);
  std::vector<Batch> samples;
  std::vector<Batch> batches;
  ReplayBuffer<Batch> replay{{.capacity = 16}};
  for (int row = 0; row < 16; ++row) {
    samples.emplace_back(std::get<0>(data)[row], std::get<1>(data)[row]);
    if (row % 4 == 0) batches.push_back(fulmen::detail::slice_batch(data, row, 4));
  }
  replay.push(rows(16, gpu(0)));
  support::WaitsInSteps waits;
  const auto trained = [&](c10::Device device, auto&& source) {
    Classifier model;
    auto trainer = trainer_on(device, {}, waits);
    auto run = trainer.start(model);
    for (const Batch& batch : source) run.step(batch);
    run.finish();
    return model;
  };
  const Classifier expected = trained(c10::kCPU, batches);
  CHECK(difference(trained(gpu(0), batches), expected) <= tolerance());
  CHECK(difference(trained(gpu(0), support::stream_of(batches)), expected) <= tolerance());
  CHECK(difference(trained(gpu(0), TensorLoader{rows(16, gpu(0)), {.batch_size = 4}}), expected) <= tolerance());
  CHECK(difference(trained(gpu(0), DataLoader{samples, {.batch_size = 4, .num_workers = 2, .pin_memory = true}}),
                   expected) <= tolerance());
  batches = {replay.sample(8)};
  CHECK(difference(trained(gpu(0), batches), trained(c10::kCPU, batches)) <= tolerance());
  CHECK_THAT(waits.found, Catch::Matchers::IsEmpty());
}

TEST_CASE("Captured and Compiled replay on a GPU", "[devices]") {
  support::need_gpus(1);
  check_replay<Captured>(0);
  check_replay<Compiled>(1e-4);
}

/// Autograd would run its host's term on the caller's thread, and the rest on the GPU's.
struct Deep : Module {
  torch::Tensor weight = register_parameter("weight", torch::eye(4) + 0.01);
  torch::Tensor training_step(const Batch& batch) {
    torch::Tensor hidden = std::get<0>(at::native_dropout(std::get<0>(batch), 0.2, true));
    torch::Tensor on_host = torch::zeros({});
    for (int layer = 0; layer < 60; ++layer) {
      hidden = hidden.mm(weight).tanh();
      on_host = on_host + hidden.cpu().square().mean().sin();
    }
    return hidden.square().mean() + on_host.to(hidden.device()) / 60;
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.01}}; }
};

TEST_CASE("a step with a GPU's dropout and a term on the host is replayed, and repeats", "[devices]") {
  support::need_gpus(1);
  const auto trained = []<class Strategy>(Trainer<Cuda, Strategy> trainer) {
    seed_everything(1);
    Deep model;
    trainer.fit(model, loader(24));
    if constexpr (std::same_as<Strategy, Compiled>) CHECK(trainer.accelerator().strategy().stats().eager == 0);
    return model.weight.detach().cpu();
  };
  const torch::Tensor first = trained(Trainer<Cuda, Compiled>{{.max_epochs = 1}});
  CHECK(first.allclose(trained(Trainer<Cuda>{{.max_epochs = 1}}), 0, 1e-5));
  for (int run = 0; run < 3; ++run) CHECK(first.equal(trained(Trainer<Cuda, Compiled>{{.max_epochs = 1}})));
}

TEST_CASE("a run has its GPU current, and the caller's comes back", "[devices]") {
  support::need_gpus(2);
  Classifier model;
  model.in_step = [] { CHECK(torch::ones({1}, torch::kCUDA).device() == gpu(1)); };
  support::WaitsInSteps waits;
  auto trainer = trainer_on(gpu(1), {}, waits);
  auto run = trainer.start(model);
  run.step(rows(4));
  CHECK(support::current_gpu() == gpu(0));
  CHECK(run.predict(loader(8)).front().is_cpu());
  model.in_step = [] { throw std::runtime_error{"no"}; };
  CHECK_THROWS_WITH(run.step(rows(4)), "no");
  CHECK(support::current_gpu() == gpu(0));
}

TEST_CASE("Cuda chooses its GPU by rank, index or stream", "[devices]") {
  support::need_gpus(2);
  const int too_high = Cuda::available();
  CHECK(Cuda{}.device(1) == gpu(1));
  CHECK(Cuda{AcceleratorOptions{.devices = 2}}.device(1) == gpu(1));
  CHECK(Cuda{{.index = 1}}.device(7) == gpu(1));
  CHECK_THROWS_WITH(Cuda{}.device(too_high), ContainsSubstring("CUDA_VISIBLE_DEVICES"));
  CHECK_THROWS_WITH(Cuda({.index = too_high}), ContainsSubstring("lower index"));
  const c10::Stream second = fulmen::detail::current_stream(gpu(1));
  CHECK(Cuda{{.stream = second}}.device(0) == gpu(1));
  CHECK_THROWS_WITH(Cuda({.index = 0, .stream = second}), ContainsSubstring("the stream is one of cuda:1"));
}

TEST_CASE("a run works on the program's stream, in order with the caller's", "[devices]") {
  support::need_gpus(1);
  const c10::Stream stream = c10::impl::VirtualGuardImpl{c10::kCUDA}.getStreamFromGlobalPool(gpu(0));
  Classifier expected;
  Classifier model;
  model.in_step = [&] { CHECK(fulmen::detail::current_stream(gpu(0)) == stream); };
  const auto data = loader(16, gpu(0));
  // [stream]
  Trainer<Cuda> trainer{{.max_epochs = 1}, Cuda{{.stream = stream}}};
  // [/stream]
  auto run = trainer.start(model);
  for (const Batch& batch : data.batches({})) CHECK(run.step(batch).loss.item<double>() > 0);
  CHECK(fulmen::detail::current_stream(gpu(0)) != stream);
  Trainer<Cuda>{{.max_epochs = 1}}.fit(expected, data);
  CHECK(difference(model, expected) == 0);
}

TEST_CASE("the guide's trainer moves the module and its batches", "[devices]") {
  support::need_gpus(1);
  const auto train = loader(16);
  // [cuda]
  Classifier model;
  Trainer<Cuda> trainer{{.max_epochs = 3}};
  trainer.fit(model, train);
  // [/cuda]
  CHECK(model.parameters().front().device() == gpu(0));
}

TEST_CASE("a scripted module's plain tensors follow it to a GPU", "[devices]") {
  support::need_gpus(1);
  const bool has_parameter = GENERATE(true, false);
  torch::jit::Module script{"Shifted"};
  const torch::Tensor ones = torch::ones({2});
  has_parameter ? script.register_parameter("scale", ones * 2, false)
                : script.register_attribute("scale", c10::TensorType::get(), ones * 2);
  script.register_attribute("shifts", c10::ListType::ofTensors(), std::vector{ones * 3});
  script.register_attribute("last", c10::TensorType::get(), ones * 4);
  script.define("def forward(self, x):\n  return x * self.scale + self.shifts[0] + self.last\n");
  ScriptModule module{script};
  for (const c10::Device device : {gpu(0), c10::Device{c10::kCPU}}) {
    module.to(device);
    CHECK(module.forward(ones.to(device)).sum().item<double>() == 18);
  }
}

}  // namespace training_device
