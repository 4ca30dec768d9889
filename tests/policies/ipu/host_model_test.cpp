#include "support/pch.hpp"

#include <fulmen/policies/ipu/stage_model.hpp>

#include "support/warnings.hpp"

namespace host_model_test {

namespace {

using namespace fulmen::ipu;
using Catch::Matchers::ContainsSubstring;
using Values = std::vector<double>;

Values values(const torch::Tensor& tensor) {
  const auto flat = tensor.detach().to(torch::kDouble).reshape(-1).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

Options shape(int iterations, int accumulation, int replicas) {
  Options options;
  options.device_iterations(iterations).replication_factor(replicas).training.gradient_accumulation(accumulation);
  return options;
}

Tensors identity(const Tensors& inputs) { return inputs; }

Tensors infer(StageModel<>& model, Tensors inputs, auto forward, std::int64_t index = 0) {
  Call call{.index = index, .inputs = std::move(inputs)};
  return model.run(call, forward, [] { FAIL("inference updated"); });
}

torch::Tensor infer(const Options& options, const torch::Tensor& input, Tensors (*forward)(const Tensors&) = identity) {
  StageModel model{{.options = options}};
  return infer(model, {input}, forward).at(0);
}

/// One weight, the loss (w - x)^2 / 2 averaged over a micro-batch, and plain SGD.
struct Quadratic {
  Quadratic(const Options& options, double rate, bool half = false, torch::Dtype type = torch::kFloat)
      : weight{torch::zeros({}, torch::dtype(type).requires_grad(true))},
        model{{.half = half, .options = options, .parameters = {weight}, .training = true}},
        rate{rate} {}

  torch::Tensor train(const torch::Tensor& x) {
    call.inputs = {x};
    const auto loss = [&](const Tensors& in) { return Tensors{(weight - in[0]).square().mean() / 2}; };
    return model
        .run(call, loss,
             [&] {
               weight.detach().sub_(weight.grad(), rate);
               history.push_back(weight.item<double>());
             })
        .at(0);
  }

  torch::Tensor weight;
  StageModel<> model;
  double rate;
  Call call;
  Values history;
};

/// Hardware that exists only in name, for the checks that a hardware runtime gets.
struct EightIpus : HostRuntime {
  static constexpr bool is_hardware = true;
  [[nodiscard]] std::int64_t device_count() const { return 8; }
};

static_assert(Runtime<HostRuntime> && Runtime<EightIpus> && !Runtime<Options>);

}  // namespace

TEST_CASE("worked example 1: training", "[ipu]") {
  const auto x = torch::arange(1.0, 9.0);
  Options options = shape(2, 2, 2);

  Quadratic mean{options, 0.5};
  CHECK(values(mean.train(x)) == Values{16.53125, 22.78125});
  CHECK(mean.history == Values{1.25, 3.875});
  CHECK_FALSE(mean.weight.grad().defined());
  CHECK(mean.model.options().frozen());
  CHECK(mean.model.options().output_mode() == OutputMode::final);
  CHECK(options.output_mode() == OutputMode::default_);

  const auto losses = [&](OutputMode mode) { return values(Quadratic{options.output_mode(mode, 2), 0.5}.train(x)); };
  CHECK(losses(OutputMode::all) == Values{0.5, 2, 4.5, 8, 7.03125, 11.28125, 16.53125, 22.78125});
  CHECK(losses(OutputMode::sum) == Values{28.5625, 44.0625});
  CHECK(losses(OutputMode::every_n) == Values{4.5, 8, 16.53125, 22.78125});

  options.training.accumulation_and_replication_reduction_type(ReductionType::sum);
  const auto [rate, expected] = GENERATE(table<double, Values>({{0.5, {5, 8}}, {0.125, {1.25, 3.875}}}));
  Quadratic sum{options, rate};
  sum.train(x);
  CHECK(sum.history == expected);
}

TEST_CASE("worked example 2: inference", "[ipu]") {
  const auto x = torch::arange(16.0);
  Options options = shape(4, 1, 2);
  CHECK(values(infer(options, x)) == values(x));
  CHECK(values(infer(options, x, [](const Tensors& in) { return Tensors{in[0].sum()}; })) ==
        Values{1, 5, 9, 13, 17, 21, 25, 29});
  CHECK_THROWS_WITH(infer(options, x.slice(0, 1)), ContainsSubstring("multiple of 8") && ContainsSubstring("got 15"));
  CHECK(values(infer(options.output_mode(OutputMode::final), x)) == Values{12, 13, 14, 15});
  CHECK(values(infer(options.output_mode(OutputMode::sum), x)) == Values{24, 28, 32, 36});
  CHECK(values(infer(options.output_mode(OutputMode::every_n, 2), x)) == Values{4, 5, 6, 7, 12, 13, 14, 15});
  CHECK_THROWS_WITH(infer(options.output_mode(OutputMode::every_n, 3), x), ContainsSubstring("must divide"));

  const auto total = torch::zeros({});
  const auto add_up = [&](const Tensors& in) { return Tensors{total.add_(in[0].sum())}; };
  StageModel shared{{.buffers = {total}, .options = options.output_mode(OutputMode::final)}};
  CHECK_THROWS_WITH(infer(shared, {x}, add_up), ContainsSubstring("broadcast_buffers(false)"));
  CHECK(total.item<double>() == 0);
  CHECK_NOTHROW(infer(shared, {x}, identity));

  StageModel own{{.buffers = {total}, .options = options.broadcast_buffers(false)}};
  CHECK(values(infer(own, {x}, add_up)[0]) == Values{52, 68});
  CHECK(total.item<double>() == 52);
  CHECK(values(infer(own, {x}, add_up)[0]) == Values{104, 136});
  own.detach();
  CHECK(values(infer(own, {x}, add_up)[0]) == Values{156, 172});
}

TEST_CASE("property: any D, A, R, G and m match a plain loop", "[ipu]") {
  std::mt19937 random{6};
  const auto up_to = [&](int limit) { return 1 + static_cast<int>(random() % limit); };
  for (int round = 0; round < 60; ++round) {
    const int D = up_to(4);
    const int A = up_to(3);
    const int G = up_to(2);
    const int R = G * up_to(3);
    const int m = up_to(3);
    const bool mean = up_to(2) == 1;
    const bool orthogonal = up_to(2) == 1;
    const auto mode = static_cast<OutputMode>(up_to(4) - 1);
    const int N = D % 2 == 0 ? 2 : D;
    CAPTURE(round, D, A, R, G, m, mean, orthogonal, mode);
    Options options = shape(D, A, R).output_mode(mode, N);
    options.input_replica_grouping(G, orthogonal ? CommGroupType::orthogonal : CommGroupType::consecutive);
    options.training.accumulation_and_replication_reduction_type(mean ? ReductionType::mean : ReductionType::sum);
    Quadratic device{options, 0.03125, false, torch::kDouble};
    device.call.loss_scale = up_to(2) == 1 ? 1 : 8;

    double w = 0;
    for (int call = 0; call < 2; ++call) {
      std::vector<float> x(static_cast<std::size_t>(D) * A * (R / G) * m);
      for (float& value : x) value = static_cast<float>(up_to(64)) / 8;
      Values expected(mode == OutputMode::sum ? R : 0);
      for (int d = 0; d < D; ++d) {
        double gradient = 0;
        for (int a = 0; a < A; ++a) {
          for (int r = 0; r < R; ++r) {
            const int first = ((d * A + a) * (R / G) + (orthogonal ? r % (R / G) : r / G)) * m;
            double loss = 0;
            for (int row = first; row < first + m; ++row) {
              loss += (w - x[row]) * (w - x[row]) / 2 / m;
              gradient += (w - x[row]) / m;
            }
            if (mode == OutputMode::sum) expected[r] += loss;
            if (mode == OutputMode::all || (mode == OutputMode::final && d == D - 1 && a == A - 1) ||
                (mode == OutputMode::every_n && (d * A + a + 1) % N == 0)) {
              expected.push_back(loss);
            }
          }
        }
        w -= 0.03125 * gradient / (mean ? A * R : 1);
      }
      const auto losses = device.train(torch::tensor(x));
      REQUIRE(losses.numel() == std::ssize(expected));
      REQUIRE(losses.dim() == (expected.size() == 1 ? 0 : 1));
      REQUIRE(torch::allclose(losses.to(torch::kDouble), torch::tensor(expected, torch::kDouble), 1e-5, 1e-6));
      REQUIRE_THAT(device.weight.item<double>(), Catch::Matchers::WithinAbs(w, 1e-5));
    }
    REQUIRE(device.model.usage().updates == 2L * D);
  }
}

TEST_CASE("batch norm sees micro-batches, and the host reads replica 0", "[ipu]") {
  torch::nn::BatchNorm1d norm{1};
  torch::nn::BatchNorm1d reference{1};
  const auto x = torch::arange(8.0).square().view({8, 1});
  StageModel model{{.buffers = norm->buffers(), .options = shape(2, 1, 2).broadcast_buffers(false)}};
  infer(model, {x}, [&](const Tensors& in) { return Tensors{norm(in[0])}; });
  reference(x.slice(0, 0, 2));
  reference(x.slice(0, 4, 6));
  CHECK(norm->running_mean.equal(reference->running_mean));
  CHECK(norm->running_var.equal(reference->running_var));
  CHECK(norm->num_batches_tracked.item<int>() == 2);
}

TEST_CASE("the first call fixes shapes and types", "[ipu]") {
  StageModel model{{.options = shape(2, 1, 1)}};
  const auto labels = torch::arange(4);
  const auto outputs = infer(model, {torch::ones({4, 3}, torch::kDouble), labels}, [](const Tensors& in) {
    in[1].zero_();
    return in;
  });
  CHECK(outputs[0].scalar_type() == torch::kFloat);
  CHECK(labels.sum().item<int>() == 6);
  CHECK_THROWS_WITH(infer(model, {torch::ones({2, 3}), labels}, identity),
                    ContainsSubstring("as Float[4, 3], Long[4], got Float[2, 3], Long[4]"));
  CHECK_THROWS_WITH(infer(model, {torch::ones({4, 3}, torch::kHalf), labels}, identity), ContainsSubstring("got Half"));
  CHECK_THROWS_WITH(infer(model, {torch::ones({4, 3}), labels * (1L << 30)}, identity), ContainsSubstring("int32"));
}

TEST_CASE("synthetic data is noise from the device's own generator", "[ipu]") {
  Options options = shape(2, 1, 2).enable_synthetic_data(true).random_seed(7);
  const auto after_seeding = torch::rand({3});
  torch::manual_seed(7);
  StageModel model{{.options = options}};
  const Tensors inputs{torch::full({4000}, 9.0), torch::ones({4}, torch::kLong)};
  const auto noise = infer(model, inputs, identity);
  CHECK(std::abs(noise[0].mean().item<double>()) < 0.1);
  CHECK(std::abs(noise[0].std().item<double>() - 1) < 0.1);
  CHECK(noise[1].sum().item<int>() == 0);
  CHECK(torch::rand({3}).equal(after_seeding));
  CHECK(infer(model, inputs, identity)[0].equal(noise[0]));
  CHECK_FALSE(infer(model, inputs, identity, 1)[0].equal(noise[0]));
  CHECK_FALSE(infer(options.random_seed(8), inputs[0]).equal(noise[0]));
  CHECK(infer(options.enable_synthetic_data(false), inputs[0]).equal(inputs[0]));

  torch::manual_seed(7);
  CHECK_THROWS(options.load("randomSeed(9)\noops("));
  CHECK(torch::rand({3}).equal(after_seeding));
  options.load("randomSeed(7)");
  CHECK(torch::rand({3}).equal(after_seeding));
}

TEST_CASE("automatic loss scaling doubles until gradients near float16's limit", "[ipu]") {
  Options options = shape(4, 1, 1);
  options.training.automatic_loss_scaling(true);
  const auto x = torch::full({4}, 3.0, torch::kHalf);

  Quadratic device{options, 0, true, torch::kHalf};
  device.call.loss_scale = 1024;  // scaled gradients: 3072, 6144, 12288 (above 8188), 6144
  device.train(x);
  CHECK(device.call.loss_scale == 4096);
  CHECK(device.call.updates == 4);

  Quadratic overflowing{options, 0.5, true, torch::kHalf};
  overflowing.call.loss_scale = 32768;  // infinite once, then 49152, 12288 and 3072
  overflowing.train(x);
  CHECK(overflowing.history == Values{1.5, 2.25, 2.625});
  CHECK(overflowing.call.loss_scale == 8192);

  Quadratic single{options, 0.5};
  single.train(x.to(torch::kFloat));
  CHECK(single.call.loss_scale == 1);
}

TEST_CASE("floating-point exceptions stop a call before its update", "[ipu]") {
  Options options = shape(2, 1, 1);
  const auto x = torch::tensor({2.0F, std::numeric_limits<float>::infinity()});
  CHECK_NOTHROW(Quadratic{options, 0.5}.train(x));
  options.precision.enable_floating_point_exceptions(true);
  Quadratic device{options, 0.5};
  CHECK_THROWS_AS(device.train(x), FloatingPointError);
  CHECK(device.history == Values{1});
}

TEST_CASE("what PopTorch cannot compile is refused", "[ipu]") {
  const auto [config, training, cause] = GENERATE(table<const char*, bool, const char*>({
      {"Training.gradientAccumulation(2)", false, "must be 1 for inference, got 2"},
      {"replicationFactor(65)", true, "at most 64 IPUs"},
      {"replicationFactor(33).setExecutionStrategy(poptorch.ShardedExecution('a', 'b'))", true, "at most 64 IPUs"},
      {"deviceIterations(9000000000).Training.gradientAccumulation(9000000000)", true, "below 2^31"},
      {"replicationFactor(2).inputReplicaGrouping(2, poptorch.CommGroupType.Consecutive).replicationFactor(3)", true,
       "must divide replication_factor (3), got 2"},
      {"setExecutionStrategy(poptorch.PipelinedExecution('a', 'b'))", true, "gradient_accumulation must be at least 3"},
      {"setExecutionStrategy(poptorch.PipelinedExecution('a', 'b'))", false, "device_iterations must be at least 2"},
      {"setExecutionStrategy(poptorch.PipelinedExecution('a', 'b')).deviceIterations(2)"
       ".outputMode(poptorch.OutputMode.EveryN, 2)",
       false, "cannot be pipelined"},
  }));
  const Blueprint blueprint{.options = Options{}.load(config), .training = training};
  CHECK_THROWS_WITH(StageModel{blueprint}, ContainsSubstring(cause));
}

TEST_CASE("an offline target compiles and does not run", "[ipu]") {
  StageModel model{{.options = Options{}.use_offline_ipu_target()}};
  CHECK_THROWS_WITH(infer(model, {torch::ones(1)}, identity), ContainsSubstring("compiles but cannot run"));
}

TEST_CASE("hardware reserves a power of two of the IPUs that it has", "[ipu]") {
  const support::Warnings warnings;
  const auto build = [](const Options& options) { return StageModel<EightIpus>{{.options = options}}; };
  CHECK_THROWS_WITH(build(shape(1, 1, 3)), ContainsSubstring("power of two, got 3"));
  CHECK_THROWS_WITH(build(shape(1, 1, 16)), ContainsSubstring("needs 16 IPUs, and there are 8"));
  build(shape(1, 1, 3).auto_round_num_ipus(true));
  CHECK(support::Warnings::messages() == std::vector<std::string>{"[Ipu] reserving 4 IPUs for a model that uses 3."});
}

}  // namespace host_model_test
