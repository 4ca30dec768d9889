#include "support/pch.hpp"

#include <forward_list>

#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/ipu.hpp>
#include <fulmen/optim.hpp>
#include <fulmen/policies/precision/bf16_mixed.hpp>
#include <fulmen/trainer.hpp>

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace trainer_test {

// The cases named test_* are Lightning's IPU suite of June 2021, in its order.

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using torch::Tensor;
using Values = std::vector<double>;
using Loader = TensorLoader<Tensor>;

Values values(const Tensor& tensor) {
  const auto flat = tensor.detach().to(torch::kDouble).reshape(-1).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

/// Lightning's BoringModel. Tests replace its step at run time, which saves compiling a trainer for each.
struct Boring : Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(32, 2));
  Tensor weight = register_parameter("weight", torch::zeros({}));
  std::function<Tensor(const Tensor&)> step = [this](const Tensor& batch) {
    const Tensor output = layer(batch);
    return torch::mse_loss(output, torch::ones_like(output));
  };
  double rate = 0.1;
  double decay = 1;
  int precision_in_setup = 0;

  Boring() = default;
  Boring(const Boring&) = delete;  // `step` refers to this object
  Boring& operator=(const Boring&) = delete;

  void setup() { precision_in_setup = context().precision(); }
  Tensor training_step(const Tensor& batch) { return step(batch); }
  Tensor validation_step(const Tensor& batch) { return logged(step(batch)); }
  Tensor test_step(const Tensor& batch) { return logged(step(batch)); }
  Tensor predict_step(const Tensor& batch) { return step(batch); }
  auto configure_optimizers() {
    return optim::Scheduled{
        optim::SGD{parameters(), {.lr = rate}}, optim::ExponentialLR{{.gamma = decay}}, {.interval = Interval::step}};
  }

  Tensor logged(const Tensor& output) {
    log("mean", output.mean());
    return output;
  }
  /// The loss (w - x)^2 / 2 on the one weight.
  void make_quadratic() {
    rate = 0.5;
    step = [this](const Tensor& x) { return (weight - x).square().mean() / 2; };
  }
};

/// Leaves a run early, as Lightning's tests do with SystemExit.
struct Leave {};

struct Probe {
  std::function<void(RunContext&)> at_setup = [](RunContext&) {};
  std::function<void(RunContext&)> at_start = [](RunContext&) {};
  std::map<Stage, std::vector<Tensor>> outputs{};

  void setup(RunContext& run) const { at_setup(run); }
  void on_train_start(RunContext& run) const { at_start(run); }
  void on_validation_start(RunContext& run) const { at_start(run); }
  void on_train_batch_end(RunContext& run, Module& /*module*/, const Tensor& output) { keep(run, output); }
  void on_validation_batch_end(RunContext& run, Module& /*module*/, const Tensor& output) { keep(run, output); }
  void on_test_batch_end(RunContext& run, Module& /*module*/, const Tensor& output) { keep(run, output); }
  void on_predict_batch_end(RunContext& run, Module& /*module*/, const Tensor& output) { keep(run, output); }
  void keep(const RunContext& run, const Tensor& output) { outputs[run.stage()].push_back(output); }
};

constexpr TrainerOptions quick{.fast_dev_run = 1};

template <int bits = 32>
struct Rig {
  explicit Rig(const TrainerOptions& options = quick, int devices = 1, const IpuStrategyOptions& strategy = {},
               const IpuPrecisionOptions& precision = {})
      : trainer{
            Trainer{options, EmulatedIpu{{.devices = devices}}, IpuStrategy{strategy}, IpuPrecision<bits>{precision}}
                .with(std::ref(probe))} {}

  FitResult fit(RunOptions options = {}) { return trainer.fit(model, data, data, std::move(options)); }
  const IpuStrategy& strategy() { return trainer.accelerator().strategy(); }
  const ipu::StageModel<>* stage_model(Stage stage) { return trainer.accelerator().policy().model(stage); }

  /// Makes the checks at the start of training, and proves that they ran.
  void at_train_start(const std::function<void(RunContext&)>& checks) {
    probe.at_start = [&](RunContext& run) {
      checks(run);
      throw Leave{};
    };
    CHECK_THROWS_AS(fit(), Leave);
  }

  support::Warnings warnings;
  Boring model;
  Loader data{torch::randn({64, 32})};
  Probe probe;
  Trainer<EmulatedIpu, IpuStrategy, IpuPrecision<bits>, std::reference_wrapper<Probe>> trainer;
};

const std::vector<std::string>& warnings() { return support::Warnings::messages(); }

ipu::Options config(std::string_view text) { return ipu::Options{}.load(text); }

using Labelled = std::tuple<Tensor, Tensor>;

struct Classifier : Module {
  torch::nn::Sequential net = register_module(
      "net",
      torch::nn::Sequential(torch::nn::Linear(32, 32), torch::nn::ReLU(), torch::nn::Linear(32, 32), torch::nn::ReLU(),
                            torch::nn::Linear(32, 32), torch::nn::ReLU(), torch::nn::Linear(32, 3)));

  StepOutput training_step(const Labelled& batch) {
    return {torch::nn::functional::cross_entropy(net->forward(get<0>(batch)), get<1>(batch)), step_weight};
  }
  void validation_step(const Labelled& batch) { log("val_acc", accuracy(batch)); }
  void test_step(const Labelled& batch) { log("test_acc", accuracy(batch)); }
  auto configure_optimizers() { return torch::optim::Adam{parameters(), 0.01}; }

  Tensor accuracy(const Labelled& batch) {
    return net->forward(get<0>(batch)).argmax(1).eq(get<1>(batch)).to(torch::kDouble).mean();
  }
  int step_weight = 1;
};

/// Three overlapping clouds of points.
struct Clouds : DataModule {
  Tensor labels = torch::randint(3, {1024}, torch::kLong);
  Tensor points = torch::randn({3, 32}).index_select(0, labels) * 0.5 + torch::randn({1024, 32});
  const RunContext* run = nullptr;

  void setup() { run = &context(); }
  auto train_dataloader() { return rows(0, 491); }
  auto val_dataloader() { return rows(491, 819); }
  auto test_dataloader() { return rows(819, 1024); }

  TensorLoader<Labelled> rows(int first, int end) {
    return TensorLoader{Labelled{points.slice(0, first, end), labels.slice(0, first, end)}, {.batch_size = 10}};
  }
};

/// The host model posing as hardware, to show that a runtime plugs in and what it is asked to do.
struct Recorded : ipu::HostRuntime {
  struct Executable : HostRuntime::Executable {
    std::string* events;
    void detach() { *events += "detach "; }
  };
  static constexpr bool is_hardware = true;
  std::string* events = nullptr;

  [[nodiscard]] Executable build(const ipu::Blueprint& blueprint) const {
    *events += fmt::format("build({}) ", blueprint.options.replication_factor());
    return {HostRuntime::build(blueprint), events};
  }
};

struct Rows : torch::data::Dataset<Rows> {
  torch::data::Example<> get(std::size_t row) override {
    return {torch::full({1}, static_cast<double>(row)), torch::tensor(static_cast<std::int64_t>(row))};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 7; }
};

/// It cannot train, and returns a nested output.
struct Echo : torch::nn::Module {
  std::map<std::string, Tensor> predict_step(const torch::data::Example<>& batch, std::int64_t /*batch_idx*/,
                                             std::int64_t loader) {
    return {{"data", batch.data + loader}, {"sum", batch.target.sum()}};
  }
};

struct WithBackward {
  void backward(const Tensor& /*loss*/) {}
};
struct Clipper {
  void on_before_optimizer_step() {}
};

struct WithOptimizerStep : Boring {
  void optimizer_step(auto& optimizer, auto& closure) { optimizer.step(closure); }
};

struct WithStepEnd : Boring {
  std::function<Tensor(const Tensor&)> end;
  Tensor training_step_end(const Tensor& losses) const { return end(losses); }
};

}  // namespace

TEST_CASE("test_fail_if_no_ipus", "[ipu]") {
  CHECK_THROWS_AS(Trainer<Ipu>{}, MisconfigurationError);
  CHECK_THROWS_WITH(Trainer<Ipu>{}, ContainsSubstring("requires IPU devices") && ContainsSubstring("use EmulatedIpu"));
  CHECK_THROWS_WITH((Trainer{{}, Ipu{{.devices = 1}}}), ContainsSubstring("requires IPU devices"));
  CHECK_THROWS_WITH(EmulatedIpu{{.devices = 65}}, ContainsSubstring("at most 64, got 65"));
}

TEST_CASE("test_accelerator_selected", "[ipu]") {
  using Expected = Trainer<EmulatedIpu, IpuStrategy, IpuPrecision<32>>;
  const Trainer deduced{{}, EmulatedIpu{{.devices = 2}}};
  STATIC_CHECK(std::is_same_v<decltype(deduced), const Expected>);
  STATIC_CHECK(std::is_same_v<Trainer<EmulatedIpu>, Expected>);
  STATIC_CHECK(std::is_same_v<Trainer<Ipu>, Trainer<Ipu, IpuStrategy, IpuPrecision<32>>>);
  STATIC_CHECK(!compatible_v<EmulatedIpu, SingleDevice, IpuPrecision<32>>);
  STATIC_CHECK(!compatible_v<EmulatedIpu, IpuStrategy, Bf16Mixed>);
  STATIC_CHECK(!compatible_v<Cpu, IpuStrategy, Fp32>);
  STATIC_CHECK(!compatible_v<Cpu, SingleDevice, IpuPrecision<16>>);
  CHECK(deduced.accelerator().device_count() == 2);
}

TEST_CASE("test_all_stages", "[ipu]") {
  const int devices = GENERATE(1, 4);
  Rig rig{quick, devices};
  const Tensor before = rig.model.layer->weight.detach().clone();
  CHECK(rig.fit().global_step == 1);
  CHECK_FALSE(rig.model.layer->weight.equal(before));
  CHECK(rig.trainer.validate(rig.model, rig.data).at("mean") == rig.trainer.test(rig.model, rig.data).at("mean"));
  CHECK(rig.trainer.predict(rig.model, rig.data).at(0).numel() == devices);
  CHECK(warnings().empty());
}

TEST_CASE("test_inference_only", "[ipu]") {
  const int devices = GENERATE(1, 4);
  Rig rig{quick, devices};
  rig.probe.at_start = [&](RunContext&) {
    CHECK(rig.stage_model(Stage::fit) == nullptr);
    CHECK(rig.stage_model(Stage::validate)->options().replication_factor() == devices);
  };
  const auto expected = rig.model.step(*rig.data.begin()).item<double>();
  CHECK(rig.trainer.validate(rig.model, rig.data).contains("mean"));
  CHECK(rig.trainer.test(rig.model, rig.data).contains("mean"));
  CHECK(values(rig.trainer.predict(rig.model, rig.data).at(0)).at(0) == expected);
  CHECK(rig.stage_model(Stage::predict) == nullptr);
}

TEST_CASE("test_optimization", "[ipu]") {
  seed_everything(42);
  const support::TempDir folder;
  Clouds data;
  Classifier model;
  Trainer<EmulatedIpu> trainer{{.max_epochs = 1}, EmulatedIpu{{.devices = 2}}};
  const FitResult result = trainer.fit(model, data);
  CHECK(result.stop_reason == StopReason::max_epochs);
  CHECK(result.global_step == 24);
  CHECK(data.run != nullptr);
  CHECK(trainer.validate(model, data).at("val_acc") > 0.7);
  const double accuracy = trainer.test(model, data).at("test_acc");
  CHECK(accuracy > 0.6);
  CHECK_THAT(accuracy,
             WithinAbs(model.accuracy({data.points.slice(0, 819), data.labels.slice(0, 819)}).item<double>(), 1e-12));

  trainer.start(model).save_checkpoint(folder / "model.ckpt");
  Classifier reloaded;
  Trainer<EmulatedIpu> another{{}, EmulatedIpu{{.devices = 2}}};
  CHECK(another.test(reloaded, data, {.ckpt_path = folder / "model.ckpt"}).at("test_acc") == accuracy);

  model.step_weight = 10;
  CHECK_THROWS_WITH(trainer.fit(model, data), ContainsSubstring("weighs all micro-batches alike"));
}

TEST_CASE("test_mixed_precision", "[ipu]") {
  Rig<16> rig;
  rig.at_train_start([&](RunContext&) { CHECK(rig.trainer.accelerator().precision().precision == 16); });
  CHECK(rig.model.precision_in_setup == 16);

  rig.probe.at_start = [](RunContext&) {};
  rig.model.step = [&](const Tensor& batch) {
    CHECK(batch.scalar_type() == torch::kHalf);
    CHECK(rig.model.layer->weight.scalar_type() == torch::kFloat);
    CHECK(rig.model.layer(batch).scalar_type() == torch::kHalf);
    return rig.model.layer(batch).sum();
  };
  const Tensor before = rig.model.layer->bias.detach().clone();
  rig.fit();
  CHECK(torch::allclose(rig.model.layer->bias, before - 0.1));
}

TEST_CASE("test_pure_half_precision", "[ipu]") {
  Rig<16> rig;
  rig.model.to(torch::kHalf);
  STATIC_CHECK(std::is_same_v<decltype(rig.trainer.accelerator().strategy()), IpuStrategy&>);
  rig.at_train_start([&](RunContext& run) {
    CHECK(run.precision() == 16);
    for (const Tensor& parameter : rig.model.parameters()) CHECK(parameter.scalar_type() == torch::kHalf);
  });

  rig.probe.at_start = [](RunContext&) {};
  const Tensor before = rig.model.layer->weight.detach().clone();
  rig.fit();
  CHECK(rig.model.layer->weight.scalar_type() == torch::kHalf);
  CHECK_FALSE(rig.model.layer->weight.equal(before));
}

TEST_CASE("test_device_iterations_ipu_plugin", "[ipu]") {
  Rig rig{quick, 1, {.device_iterations = 2}};
  rig.at_train_start([&](RunContext&) {
    CHECK(rig.strategy().device_iterations() == 2);
    CHECK(rig.stage_model(Stage::fit)->options().to_dict().at("device_iterations") == 2);
  });
  CHECK_THROWS_WITH(IpuStrategy{{.device_iterations = 0}},
                    ContainsSubstring("device_iterations must be at least 1, got 0"));
}

TEST_CASE("test_accumulated_batches", "[ipu]") {
  Rig rig{{.accumulate_grad_batches = 2, .fast_dev_run = 1}};
  rig.at_train_start([&](RunContext& run) {
    CHECK(run.accumulation_schedule() == AccumulationSchedule{{0, 1}});
    CHECK(rig.stage_model(Stage::fit)->options().training.to_dict().at("gradient_accumulation") == 2);
  });
}

TEST_CASE("test_stages_correct", "[ipu]") {
  Rig rig;
  rig.model.step = [&](const Tensor& batch) {
    const Tensor output = rig.model.layer(batch);
    const Tensor constant = output - output.detach() + 1 + static_cast<int>(rig.model.context().stage());
    return rig.model.context().stage() == Stage::predict ? constant : constant.mean();
  };
  rig.fit();
  rig.trainer.test(rig.model, rig.data);
  rig.trainer.validate(rig.model, rig.data);
  rig.trainer.predict(rig.model, rig.data);
  CHECK(values(torch::stack(rig.probe.outputs.at(Stage::fit))) == Values{1});
  CHECK(values(torch::stack(rig.probe.outputs.at(Stage::validate))) == Values{2, 2});
  CHECK(values(torch::stack(rig.probe.outputs.at(Stage::test))) == Values{3});
  CHECK(values(torch::stack(rig.probe.outputs.at(Stage::predict))) == Values{4, 4});
}

// Adding an AccumulationSchedule, even {0: 1}, does not compile: see compile_fail/ipu_accumulation_schedule.cpp.
TEST_CASE("test_accumulate_grad_batches_dict_fails", "[ipu]") {
  Rig rig;
  rig.probe.at_setup = [](RunContext& run) { run.set_accumulation_schedule({{0, 1}, {2, 4}}); };
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("Set accumulate_grad_batches to an integer"));
  rig.probe.at_start = std::exchange(rig.probe.at_setup, [](RunContext&) {});
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("Set accumulate_grad_batches to an integer"));
  CHECK_FALSE(rig.probe.outputs.contains(Stage::fit));
}

TEST_CASE("test_clip_gradients_fails", "[ipu]") {
  Rig rig{{.fast_dev_run = 1, .gradient_clip_val = 10}};
  CHECK_THROWS_AS(rig.fit(), MisconfigurationError);
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("do not support gradient clipping"));
  CHECK(rig.probe.outputs.empty());
}

TEST_CASE("test_autoreport", "[ipu]") {
  const support::TempDir folder;
  Rig rig{{.fast_dev_run = 3}, 2, {.autoreport = true, .autoreport_dir = folder / "report", .device_iterations = 4}};
  rig.fit();
  REQUIRE(std::filesystem::is_regular_file(folder / "report" / "profile.pop"));
  rig.trainer.test(rig.model, rig.data);

  const auto report = nlohmann::json::parse(std::ifstream{folder / "report" / "profile.pop"});
  CHECK_THAT(report.at("about"), ContainsSubstring("host model"));
  CHECK(report.at("process_peak_resident_bytes") > 1 << 20);
  CHECK(report.at("stages").size() == 3);
  const auto& fit = report.at("stages").at("fit");
  CHECK(fit.at("model_name") == "training");
  CHECK(fit.at("updates") == 3 * 4);
  CHECK(fit.at("micro_batches") == 3 * 4 * 2);
  CHECK(fit.at("seconds").at("total") > fit.at("seconds").at("slowest_call"));
  CHECK(fit.at("bytes").at("parameters_per_replica") == (64 + 2 + 1) * 4);
  CHECK(fit.at("bytes").at("inputs_per_call") == 8 * 32 * 4);

  Rig blocked{quick, 1, {.autoreport = true, .autoreport_dir = folder / "report" / "profile.pop"}};
  CHECK_THROWS_AS(blocked.fit(), IoError);
  CHECK(blocked.probe.outputs.empty());
  Rig{quick, 1, {.autoreport_dir = folder / "unasked"}}.fit();
  CHECK_FALSE(std::filesystem::exists(folder / "unasked"));
}

TEST_CASE("test_manual_poptorch_opts", "[ipu]") {
  const auto inference = config("deviceIterations(4)");
  const auto training = config("deviceIterations(2).logDir('mine')");
  Rig rig{quick, 1, {.device_iterations = 8, .inference_opts = inference, .training_opts = training}};
  rig.fit();
  CHECK(rig.strategy().inference_opts() == inference);
  CHECK(rig.strategy().training_opts() == training);
  CHECK(rig.strategy().training_opts().frozen());
  CHECK(rig.probe.outputs.at(Stage::validate).at(0).numel() == 4);
  CHECK(warnings().empty());
}

TEST_CASE("test_manual_poptorch_opts_ipu_count", "[ipu]") {
  Rig rig{quick, 2, {.inference_opts = ipu::Options{}, .training_opts = ipu::Options{}}};
  rig.fit();
  REQUIRE(warnings().size() == 2);
  for (const auto& text : warnings())
    CHECK_THAT(text, ContainsSubstring("replication_factor 1, but the accelerator has devices = 2"));
  CHECK(rig.strategy().inference_opts().replication_factor() == 2);
  CHECK(rig.strategy().training_opts().replication_factor() == 2);
}

TEST_CASE("test_manual_poptorch_opts_inference_grad_accum", "[ipu]") {
  Rig rig{quick, 1, {.inference_opts = config("Training.gradientAccumulation(4)"), .training_opts = ipu::Options{}}};
  rig.fit();
  REQUIRE(warnings().size() == 1);
  CHECK_THAT(warnings()[0],
             ContainsSubstring("inference_opts has gradient_accumulation 4") && ContainsSubstring("Using 1"));
  CHECK(rig.strategy().inference_opts().training.gradient_accumulation() == 1);
}

TEST_CASE("test_manual_poptorch_opts_train_grad_accum", "[ipu]") {
  Rig rig{quick, 1, {.inference_opts = ipu::Options{}, .training_opts = config("Training.gradientAccumulation(2)")}};
  rig.fit();
  REQUIRE(warnings().size() == 1);
  CHECK_THAT(warnings()[0],
             ContainsSubstring("gradient_accumulation 2, but the trainer has accumulate_grad_batches = 1"));
  CHECK(rig.strategy().inference_opts().training.gradient_accumulation() == 1);
  CHECK(rig.strategy().training_opts().training.gradient_accumulation() == 1);
}

TEST_CASE("test_default_opts", "[ipu]") {
  Rig rig;
  rig.fit();
  for (const ipu::Options& options : {rig.strategy().training_opts(), rig.strategy().inference_opts()}) {
    CHECK(options.device_iterations() == 1);
    CHECK(options.training.gradient_accumulation() == 1);
    CHECK(options.replication_factor() == 1);
  }
}

// Several optimizers are always a tuple, so fit does not compile: see compile_fail/ipu_several_optimizers.cpp.
TEST_CASE("test_multi_optimizers_fails", "[ipu]") {
  STATIC_CHECK(!BoundAccelerator<EmulatedIpu, IpuStrategy, IpuPrecision<32>>::capabilities.several_optimizers);
  STATIC_CHECK(BoundAccelerator<Cpu, SingleDevice, Fp32>::capabilities.several_optimizers);
}

TEST_CASE("test_precision_plugin", "[ipu]") {
  STATIC_CHECK(IpuPrecision<16>::precision == 16);
  STATIC_CHECK(precision_v<IpuPrecision<16>> == 16);
  CHECK(IpuPrecision<16>{}.scale() == 1);
  CHECK_THROWS_WITH(IpuPrecision<16>{{.loss_scaling = 0}}, ContainsSubstring("above 0, got 0"));
}

TEST_CASE("worked example 1 through the trainer", "[ipu]") {
  Rig rig{{.accumulate_grad_batches = 2, .limit_val_batches = 0, .max_epochs = 1}, 2, {.device_iterations = 2}};
  rig.model.make_quadratic();
  rig.data = Loader{torch::arange(1.0, 12.0)};  // the last three rows fill no call

  SECTION("fit") {
    CHECK(rig.fit().global_step == 1);
    CHECK(values(rig.probe.outputs.at(Stage::fit).at(0)) == Values{16.53125, 22.78125});
    CHECK(rig.model.weight.item<double>() == 3.875);
  }
  SECTION("a host's own loop, whose schedule moves between calls only") {
    rig.model.decay = 0.5;
    auto run = rig.trainer.start(rig.model);
    const StepResult result = run.step(torch::arange(1.0, 9.0));
    CHECK(result.updated);
    CHECK(values(result.loss) == Values{16.53125, 22.78125});
    run.step(torch::arange(1.0, 9.0));  // at rate 0.25 towards 2.5, then 6.5
    CHECK(rig.model.weight.item<double>() == 4.2734375);
    CHECK_THROWS_WITH(run.step(torch::arange(16.0)), ContainsSubstring("the first call fixed the inputs"));
  }
}

TEST_CASE("training drops the rows that fill no call, and evaluation keeps them", "[ipu]") {
  const int rows = GENERATE(37, 31, 32, 33);  // worked example 2; a short last batch; whole calls; one row more
  Rig rig{{.max_epochs = 1, .num_sanity_val_steps = 0}, 2, {.device_iterations = 4}};
  rig.data = Loader{torch::arange(rows, torch::kFloat), {.batch_size = 2}};
  rig.model.rate = 0;
  rig.model.step = [&](const Tensor& x) { return rig.model.is_training() ? rig.model.weight * 0 : x; };
  rig.probe.at_start = [&](RunContext& run) {
    CHECK(run.num_batches() == (run.stage() == Stage::fit ? rows / 16 : (rows + 15) / 16));
  };
  const FitResult result = rig.fit();
  CHECK(result.global_step == rows / 16);
  CHECK_THAT(result.metrics.at("mean"), WithinAbs((rows - 1) / 2.0, 1e-6));
  CHECK(values(torch::cat(rig.trainer.predict(rig.model, rig.data))) == values(torch::arange(rows)));
}

TEST_CASE("leftover rows count as often as those that an input group shares", "[ipu]") {
  const auto options =
      config("replicationFactor(2).deviceIterations(2)").input_replica_grouping(2, ipu::CommGroupType::consecutive);
  Rig rig{{}, 2, {.inference_opts = options}};
  rig.data = Loader{torch::tensor({1.0, 2.0, 9.0})};
  rig.model.step = [](const Tensor& x) { return x; };
  CHECK(rig.trainer.test(rig.model, rig.data).at("mean") == 4);
  CHECK(values(torch::cat(rig.trainer.predict(rig.model, rig.data))) == Values{1, 1, 2, 2, 9, 9});
}

TEST_CASE("a short last batch with a tensor that does not follow its rows is refused", "[ipu]") {
  const std::vector batches{std::pair{torch::ones(4), torch::ones(3)}, std::pair{torch::ones(1), torch::ones(3)}};
  std::optional<fulmen::detail::ipu::Tail> tail;
  fulmen::detail::ipu::Combiner<decltype(batches)> combiner{batches, {}, 2, &tail};
  CHECK_THROWS_WITH(combiner.next(), Catch::Matchers::ContainsSubstring("tensor 1 of the short last batch"));
}

TEST_CASE("each epoch takes the calls that a growing source has by then", "[ipu]") {
  Rig rig{{.max_epochs = 3}, 2};
  std::vector<Tensor> batches(2, torch::ones(1));
  batches.reserve(4);  // the open pass keeps its iterators
  rig.model.step = [&](const Tensor& x) {
    batches.resize(4, x);
    return rig.model.weight * x.sum();
  };
  CHECK(rig.trainer.fit(rig.model, batches).global_step == 1 + 2 + 2);
}

TEST_CASE("a buffer that the host changes reaches every replica, and the others stay their own", "[ipu]") {
  Rig rig{{}, 2, {.training_opts = config("replicationFactor(2).broadcastBuffers(False)")}};
  const Tensor factor = rig.model.register_buffer("factor", torch::ones({}));
  const Tensor total = rig.model.register_buffer("total", torch::zeros({}));
  rig.model.step = [&](const Tensor& x) { return rig.model.weight * 0 + factor * total.add_(x.sum()); };
  auto run = rig.trainer.start(rig.model);
  CHECK(values(run.step(torch::tensor({1.0, 2.0})).loss) == Values{1, 2});
  factor.fill_(10);
  CHECK(values(run.step(torch::tensor({1.0, 2.0})).loss) == Values{20, 40});
}

TEST_CASE("a float32 run's loss scale does not replace a float16 run's", "[ipu]") {
  IpuPrecision<16> half{{.loss_scaling = 128}};
  half.load_state_dict(IpuPrecision<32>{}.state_dict());
  CHECK(half.scale() == 128);
}

TEST_CASE("data too small for a call can be evaluated and not trained on", "[ipu]") {
  Rig rig{{.max_epochs = 1}, 4};
  rig.data = Loader{torch::arange(5.0), {.batch_size = 2}};
  rig.model.step = [](const Tensor& x) { return x.sum(); };
  CHECK(values(rig.trainer.predict(rig.model, rig.data).at(0)) == Values{1, 5, 4});
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("takes 4 full batches, but the data has 3"));
}

TEST_CASE("data of unknown length that is too small for a call says so", "[ipu]") {
  const std::forward_list<Tensor> batches(3, torch::ones(2));
  fulmen::detail::ipu::CombinedLoader loader{batches, fulmen::ipu::Options{}.device_iterations(4), nullptr};
  CHECK_THROWS_WITH(*loader.begin(), ContainsSubstring("takes 4 full batches, but the data has 3"));
}

TEST_CASE("any source of micro-batches is combined", "[ipu]") {
  Rig rig{{.max_epochs = 2}, 2};
  rig.model.make_quadratic();
  std::vector<Tensor> batches = torch::arange(7.0).split(2);
  CHECK(rig.trainer.fit(rig.model, batches).global_step == 2);
  CHECK(rig.model.weight.item<double>() == 1.125);  // twice halfway to the mean of 0 to 3

  int made = 0;
  Generate stream{[&] { return made < 5 ? std::optional{torch::full({1}, 1.0 * made++)} : std::nullopt; }};
  rig.model.step = [](const Tensor& x) { return x; };
  CHECK(values(torch::cat(rig.trainer.predict(rig.model, stream))) == Values{0, 1, 2, 3, 4});

  rig.model.make_quadratic();
  batches[1] = torch::ones(3);
  CHECK_THROWS_WITH(rig.trainer.fit(rig.model, batches),
                    ContainsSubstring("a batch of Float[3] after one of Float[2]"));
}

TEST_CASE("combined batches keep the loader's shuffling, and processes take blocks", "[ipu]") {
  const Loader data{torch::arange(26.0), {.batch_size = 2, .seed = 5, .shuffle = true}};
  const auto seen_by = [&](const std::string& options) {
    Rig rig{
        {.limit_val_batches = 0, .max_epochs = 2}, 2, {.training_opts = config("replicationFactor(2)\n" + options)}};
    rig.data = data;
    std::vector<Tensor> seen;
    rig.model.step = [&](const Tensor& x) { return rig.model.weight * seen.emplace_back(x).sum(); };
    rig.fit();
    return values(torch::cat(seen));
  };
  const auto expected = [&](std::uint64_t seed, int first, int end) {
    std::vector<Tensor> rows;
    for (const int epoch : {0, 1}) {
      std::vector<Tensor> batches;
      for (const Tensor& batch : data.batches({.epoch = epoch, .seed = seed})) batches.push_back(batch);
      rows.push_back(torch::cat(batches).slice(0, first, end));
    }
    return values(torch::cat(rows));
  };
  CHECK(seen_by("") == expected(5, 0, 24));

  using Combined = fulmen::detail::ipu::CombinedLoader<const Loader>;
  const Combined second{data, config("replicationFactor(2).randomSeed(9).Distributed.configureProcessId(1, 2)"),
                        nullptr};
  std::vector<Tensor> share;
  for (const int epoch : {0, 1}) {
    for (const Tensor& call : second.batches({.epoch = epoch, .seed = second.seed()})) share.push_back(call);
  }
  CHECK(values(torch::cat(share)) == expected(9, 12, 24));
  CHECK_THROWS_WITH((Combined{data, config("Distributed.configureProcessId(0, 2)"), nullptr}),
                    ContainsSubstring("Set random_seed"));
}

TEST_CASE("a resumed fit repeats the device's random numbers and loss scale", "[ipu]") {
  const support::TempDir folder;
  const auto options = config("randomSeed(3).deviceIterations(2).Training.setAutomaticLossScaling(True)");
  const auto train = [&](int steps, const RunOptions& from) {
    Rig<16> rig{{.limit_val_batches = 0, .max_steps = steps}, 1, {.training_opts = options}, {.loss_scaling = 4}};
    rig.data = Loader{torch::arange(16.0) / 16, {.seed = 1, .shuffle = true}};
    rig.model.step = [&](const Tensor& x) { return (rig.model.weight - x - torch::rand({})).square().mean(); };
    auto run = rig.trainer.start(rig.model, from);
    run.fit(rig.data);
    run.save_checkpoint(folder / "last.ckpt");
    return Values{rig.model.weight.item<double>(), rig.trainer.accelerator().precision().scale()};
  };
  const Values unbroken = train(4, {});
  CHECK(unbroken[1] == 4 << 8);
  CHECK(train(2, {}) != unbroken);
  CHECK(train(4, {.ckpt_path = folder / "last.ckpt"}) == unbroken);
}

TEST_CASE("options that change only rounding say once that they are not emulated", "[ipu]") {
  const auto [line, name] = GENERATE(table<const char*, const char*>({
      {"enableStableNorm(True)", "enable_stable_norm"},
      {"Precision.enableStochasticRounding(True)", "enable_stochastic_rounding"},
      {"Precision.setPartialsType(torch.half)", "partials_type"},
      {"Training.setMeanAccumulationAndReplicationReductionStrategy(poptorch.MeanReductionStrategy.Running)",
       "reduction_strategy"},
  }));
  Rig rig{quick, 1, {.inference_opts = config(line), .training_opts = config(line)}};
  rig.fit();
  rig.fit();
  REQUIRE(warnings().size() == 1);
  CHECK_THAT(warnings()[0], ContainsSubstring(name) && ContainsSubstring("not emulated"));
}

TEST_CASE("what a device cannot do is refused before any weight changes", "[ipu]") {
  Rig skipping;
  skipping.model.step = [](const Tensor&) { return Tensor{}; };
  CHECK_THROWS_WITH(skipping.fit(), ContainsSubstring("cannot skip a micro-batch"));

  Rig rig{quick, 1, {.inference_opts = config("outputMode(poptorch.OutputMode.EveryN, 3)")}};
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("must divide device_iterations (1), got 3"));
  CHECK(rig.probe.outputs.empty());
}

TEST_CASE("another runtime plugs in, and each of LibTorch's loaders gets its own models", "[ipu]") {
  const auto loader = [](std::size_t batch_size) {
    return torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
        Rows{}.map(torch::data::transforms::Stack<>{}), batch_size);
  };
  std::string events;
  Trainer trainer{{}, BasicIpu{{.devices = 2}, Recorded{{}, &events}}};
  Echo model;
  const auto outputs = trainer.predict(model, std::tuple{loader(3), loader(1)});
  CHECK(events == "build(2) detach build(1) detach build(2) detach build(1) detach ");
  CHECK(values(outputs.at(0).at(0).at("sum")) == Values{3, 12});
  CHECK(values(outputs.at(0).at(1).at("sum")) == Values{6});
  CHECK(values(outputs.at(1).at(2).at("data")) == Values{5, 6});
}

TEST_CASE("hooks that the device would ignore are refused", "[ipu]") {
  WithOptimizerStep model;
  Trainer<EmulatedIpu> trainer;
  CHECK_THROWS_WITH(trainer.start(model), ContainsSubstring("optimizer_step would never be called"));
  CHECK_THROWS_AS((fulmen::detail::ipu::check_not_replaced<hooks::backward, WithBackward>()), MisconfigurationError);

  Boring plain;
  auto clipping = trainer.with(Clipper{});
  CHECK_THROWS_WITH(clipping.start(plain),
                    ContainsSubstring("Clipper::on_before_optimizer_step would see no gradients"));
  CHECK_NOTHROW(fulmen::detail::ipu::check_needs_no_gradients<LearningRateMonitor>());
  CHECK_THROWS_WITH(Rig{{.track_grad_norm = 2}}.fit(), ContainsSubstring("track_grad_norm would see no gradients"));
}

TEST_CASE("training_step_end may reduce the replicas' losses, and not change them", "[ipu]") {
  WithStepEnd model;
  model.make_quadratic();
  Trainer<EmulatedIpu> trainer{{}, EmulatedIpu{{.devices = 2}}};
  const auto loss_with = [&](std::function<Tensor(const Tensor&)> end) {
    model.end = std::move(end);
    return values(trainer.start(model).step(torch::tensor({2.0, 4.0})).loss);
  };
  CHECK(loss_with([](const Tensor& losses) { return losses.mean(); }) == Values{5});
  CHECK_THROWS_WITH(loss_with([](const Tensor& losses) { return losses * 3; }), ContainsSubstring("changes the loss"));
  CHECK_THROWS_WITH(loss_with([&](const Tensor& losses) { return losses + (model.weight * 1e-9); }),
                    ContainsSubstring("changes the loss"));
}

TEST_CASE("the host model refuses to train as one of several processes", "[ipu]") {
  Rig rig{quick, 1, {.training_opts = config("Distributed.configureProcessId(1, 2)")}};
  CHECK_THROWS_WITH(rig.fit(), ContainsSubstring("one of 2 processes") && ContainsSubstring("without mpirun"));
  CHECK(rig.probe.outputs.empty());
  CHECK(rig.trainer.test(rig.model, rig.data).contains("mean"));
}

}  // namespace trainer_test
