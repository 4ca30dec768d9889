#include "support/pch.hpp"

#include <ATen/DLConvertor.h>
#include <torch/csrc/jit/api/module.h>

#include <fulmen/c_handle.hpp>

#include "io/exported_files.hpp"
#include "support/files.hpp"
#include "support/temp_dir.hpp"

namespace c_calls_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

/// Converts to a pointer, for the length of one call.
struct Array {
  Tensor tensor;
  DLManagedTensor* managed = at::toDLPack(tensor);

  explicit Array(Tensor given) : tensor{std::move(given)} {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { managed->deleter(managed); }

  operator const DLTensor*() const { return &managed->dl_tensor; }
};

struct Hosted {
  support::TempDir folder;
  fulmen_trainer* trainer = nullptr;

  ~Hosted() { fulmen_destroy(trainer); }

  int create(const std::string& config) {
    fulmen_destroy(trainer);
    support::write_bytes(folder / "run.yaml", "device: cpu\n" + config);
    return fulmen_create((folder / "run.yaml").c_str(), &trainer);
  }

  [[nodiscard]] fulmen::Weights weights() const {
    REQUIRE(fulmen_export(trainer, (folder / "now.safetensors").c_str(), nullptr) == FULMEN_OK);
    fulmen::Weights all = fulmen::read_weights(folder / "now.safetensors");
    for (auto& each : all) *each = each->clone();
    return all;
  }
};

void require_ok(int status) {
  INFO(fulmen_error());
  REQUIRE(status == FULMEN_OK);
}

void check_refused(int status, const std::string& cause, fulmen_status wanted = FULMEN_MISCONFIGURED) {
  CHECK(status == wanted);
  CHECK_THAT(fulmen_error(), ContainsSubstring(cause));
}

TEST_CASE("The calls of C train as a plain loop does, across a resume", "[c]") {
  const std::string config = R"(
model: {widths: [3, 5, 4], activation: tanh}
loss: cross_entropy
precision: float64
optimizer: {name: adamw, lr: 0.05}
schedule: {name: step, step_size: 4, gamma: 0.5}
trainer: {log_every_n_steps: 1})";
  Hosted hosted;
  require_ok(hosted.create(config));
  fulmen::Weights plain = hosted.weights();
  for (auto& weight : plain) weight->requires_grad_();
  torch::optim::AdamW optimizer{plain.values(), torch::optim::AdamWOptions{0.05}};
  const auto forward = [&](const Tensor& x) {
    return torch::linear(torch::linear(x, plain["0.weight"], plain["0.bias"]).tanh(), plain["2.weight"],
                         plain["2.bias"]);
  };
  const Tensor x = torch::empty({3, 8}, torch::kDouble).t();  // one array for all steps, as a simulator has
  for (int step = 0; step < 12; ++step) {
    x.normal_();
    const Tensor labels = x.argmax(1);
    check_refused(fulmen_step(hosted.trainer, Array{x}, Array{labels + 4}, nullptr), "from 0 to 3");
    check_refused(fulmen_step(hosted.trainer, Array{x}, Array{labels.to(torch::kDouble) + 0.5}, nullptr),
                  "whole numbers");
    double loss = 0;
    require_ok(fulmen_step(hosted.trainer, Array{x}, Array{labels.to(torch::kInt)}, &loss));
    optimizer.zero_grad();
    const Tensor expected = torch::cross_entropy_loss(forward(x), labels);
    expected.backward();
    optimizer.param_groups()[0].options().set_lr(0.05 * std::ldexp(1, -(step / 4)));
    optimizer.step();
    CHECK(std::abs(loss - expected.item<double>()) < 1e-10);
    if (step != 5) continue;
    require_ok(fulmen_log(hosted.trainer, "energy", 1.5));
    require_ok(fulmen_finish(hosted.trainer));
    check_refused(fulmen_step(hosted.trainer, Array{x}, Array{labels}, nullptr), "has finished");
    require_ok(hosted.create(config));
  }
  const Tensor answer = torch::zeros({8, 4}, torch::kDouble);
  require_ok(fulmen_predict(hosted.trainer, Array{x}, Array{answer}));
  CHECK(torch::allclose(answer, forward(x), 0, 1e-10));
  require_ok(fulmen_finish(hosted.trainer));
  CHECK_THAT(support::read_bytes(hosted.folder / "runs/run/csv/version_0/metrics.csv"), ContainsSubstring("energy"));
}

TEST_CASE("A wrong call of C is named, and changes nothing", "[c]") {
  Hosted hosted;
  check_refused(fulmen_create(nullptr, &hosted.trainer), "`config`");
  check_refused(fulmen_create("run.yaml", nullptr), "`trainer`");
  check_refused(hosted.create("loss: mse"), "model.file or model.widths");
  check_refused(hosted.create("model: {widths: [2, 0]}"), "model.widths");
  check_refused(hosted.create("model: {widths: [2, 1]}\nloss: msee"), "msee");
  check_refused(hosted.create("model: {widths: [2, 1]}\nlos: mse"), "no setting 'los'");
  CHECK_THAT(fulmen_error(), !ContainsSubstring("--help"));
  check_refused(hosted.create("model: {widths: [2, 1]}\nschedule: {name: cosine}"), "max_steps");
  check_refused(hosted.create("model: {file: absent.pt2}"), "absent.pt2", FULMEN_IO_ERROR);
  check_refused(fulmen_finish(hosted.trainer), "null pointer");

  require_ok(hosted.create("model: {widths: [2, 1], standardize: true}"));
  fulmen_trainer* const trainer = hosted.trainer;
  const Array x{torch::randn({4, 2})};
  const Array y{torch::randn({4, 1})};
  require_ok(fulmen_step(trainer, x, y, nullptr));
  const fulmen::Weights before = hosted.weights();
  check_refused(fulmen_step(trainer, nullptr, y, nullptr), "`inputs` is a null pointer");
  check_refused(fulmen_step(trainer, y, y, nullptr), "2 features");
  check_refused(fulmen_step(trainer, x, Array{torch::randn({4})}, nullptr), "[4, 1]");
  check_refused(fulmen_step(trainer, x, Array{y.tensor.to(torch::kLong)}, nullptr), "`targets`");
  check_refused(fulmen_step(trainer, Array{x.tensor.to(torch::kDouble)}, y, nullptr), "float64");
  check_refused(fulmen_validate(trainer, x, Array{y.tensor.to(torch::kHalf)}, nullptr), "16 bits");
  check_refused(fulmen_predict(trainer, x, x), "`outputs`");
  check_refused(fulmen_log(trainer, nullptr, 1), "`name`");
  check_refused(fulmen_export(trainer, "model.txt", x), ".onnx");
  check_refused(fulmen_export(trainer, "model.c", nullptr), "`example`");
  for (const auto& weight : hosted.weights()) CHECK(weight->equal(before[weight.key()]));

  require_ok(fulmen_step(trainer, x, y, nullptr));
  std::int64_t steps = 0;
  require_ok(fulmen_progress(trainer, &steps, nullptr));
  CHECK(steps == 2);
#ifdef FULMEN_ONNX_RUNTIME
  require_ok(fulmen_export(trainer, (hosted.folder / "model.onnx").c_str(), x));
#endif
}

TEST_CASE("A model from Python leaves the caller's array alone, and only itself resumes its run", "[c]") {
  Hosted hosted;
  const auto create = [&](const std::string& name) {
    return hosted.create(fmt::format("model: {{file: {}}}", (exported_files::exported() / name).string()));
  };
  require_ok(create("relu.pt2"));
  const Array x{torch::full({3, 2}, -1.0)};
  const Array y{torch::ones({3, 1})};
  for (int i = 0; i < 4; ++i) {
    require_ok(fulmen_predict(hosted.trainer, x, y));
    require_ok(fulmen_step(hosted.trainer, x, y, nullptr));
  }
  CHECK(x.tensor.equal(torch::full({3, 2}, -1.0)));
#ifdef FULMEN_ONNX_RUNTIME
  require_ok(fulmen_export(hosted.trainer, (hosted.folder / "fixed_rows.onnx").c_str(), x));
#endif
  require_ok(fulmen_finish(hosted.trainer));
  CHECK(create("tanh.pt2") != FULMEN_OK);
  CHECK_THAT(fulmen_error(), ContainsSubstring("another model"));
  require_ok(create("again.pt2"));
  std::int64_t steps = 0;
  require_ok(fulmen_progress(hosted.trainer, &steps, nullptr));
  CHECK(steps == 4);
}

TEST_CASE("A perceptron does not resume with another activation", "[c]") {
  Hosted hosted;
  const auto create = [&](const char* activation) {
    return hosted.create(fmt::format("model: {{widths: [2, 3, 1], activation: {}}}", activation));
  };
  require_ok(create("relu"));
  require_ok(fulmen_step(hosted.trainer, Array{torch::ones({3, 2})}, Array{torch::ones({3, 1})}, nullptr));
  require_ok(fulmen_finish(hosted.trainer));
  CHECK(create("tanh") != FULMEN_OK);
  CHECK_THAT(fulmen_error(), ContainsSubstring("another model"));
  require_ok(create("relu"));
}

TEST_CASE("A config can name a TorchScript file", "[c]") {
  Hosted hosted;
  torch::jit::Module script{"Scale"};
  script.register_parameter("factor", torch::ones({1}).requires_grad_(), /*is_buffer=*/false);
  script.define("def forward(self, x):\n  return x * self.factor\n");
  script.save(hosted.folder / "scale.pt");
  require_ok(hosted.create("model: {file: scale.pt}\noptimizer: {name: sgd, lr: 0.25}"));
  require_ok(fulmen_step(hosted.trainer, Array{torch::ones({1})}, Array{torch::full({1}, 3.0)}, nullptr));
  CHECK(hosted.weights()["factor"].item<float>() == 2);
}

// [own]
struct Scale : fulmen::Module {
  torch::Tensor factor = register_parameter("factor", torch::ones({1}));

  [[nodiscard]] torch::Tensor forward(const torch::Tensor& inputs) const { return inputs * factor; }
  [[nodiscard]] torch::Tensor training_step(const std::tuple<torch::Tensor, torch::Tensor>& batch) const {
    return torch::mse_loss(forward(std::get<0>(batch)), std::get<1>(batch));
  }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.25}}; }
};

int create_scale(fulmen_trainer** handle) {
  return fulmen::create_handle(
      handle, [] { return std::tuple{fulmen::Trainer<>{}, std::make_shared<Scale>(), fulmen::RunOptions{}}; });
}
// [/own]

TEST_CASE("A module of one's own stands behind the same calls", "[c]") {
  Hosted hosted;
  require_ok(create_scale(&hosted.trainer));
  const Array x{torch::ones({1})};
  const Array y{torch::full({1}, 3.0)};
  require_ok(fulmen_step(hosted.trainer, x, y, nullptr));
  check_refused(fulmen_validate(hosted.trainer, x, y, nullptr), "validation_step");
  require_ok(fulmen_predict(hosted.trainer, x, y));
  CHECK(y.tensor.item<float>() == 2);
}

}  // namespace

}  // namespace c_calls_test
