// Learns a damped oscillator's motion from a few early measurements and its equation, x'' + c x' + k x = 0.
// Run it with --config examples/surrogate.yaml, and add --mlflow URI to track it.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include <torch/torch.h>

#include <fulmen/config.hpp>
#include <fulmen/files.hpp>
#include <fulmen/fulmen.hpp>
#include <fulmen/mlflow.hpp>

namespace {

using namespace fulmen;
using torch::Tensor;

// [config]
struct Config {
  std::int64_t adam_steps = 1000;
  std::filesystem::path data = "examples/surrogate.csv";
  double lr = 1e-2;
  std::string mlflow;
  struct Physics {
    double damping = 0, stiffness = 1, weight = 1e-4;
  } physics;
  TrainerOptions trainer{.max_steps = 1100};
};
// [/config]

struct Surrogate : Module {
  Config config;
  torch::nn::Sequential net = register_module(
      "net", torch::nn::Sequential{torch::nn::Linear{1, 32}, torch::nn::Tanh{}, torch::nn::Linear{32, 32},
                                   torch::nn::Tanh{}, torch::nn::Linear{32, 1}});

  explicit Surrogate(Config given) : config{std::move(given)} { save_hyperparameters(config_state(config)); }

  Tensor forward(const Tensor& time) { return net->forward((4 * time) - 2); }

  Tensor training_step(const std::tuple<Tensor, Tensor>& measured) {
    const Tensor time = torch::linspace(0, 1, 64).unsqueeze(1).requires_grad_();
    const auto rate_of = [&](const Tensor& x) { return torch::autograd::grad({x.sum()}, {time}, {}, true, true)[0]; };
    const Tensor position = forward(time);
    const Tensor speed = rate_of(position);
    const auto& [damping, stiffness, weight] = config.physics;
    const Tensor violation = (rate_of(speed) + (damping * speed) + (stiffness * position)).square().mean();
    const Tensor misfit = torch::mse_loss(forward(std::get<0>(measured)), std::get<1>(measured));
    log("misfit", misfit);
    log("violation", violation);
    return misfit + (weight * violation);
  }

  // [handover]
  auto configure_optimizers() {
    using namespace optim;
    return Handover{Adam{parameters(), {.lr = config.lr}},
                    LBFGS{parameters(), {.line_search_fn = LineSearch::strong_wolfe}},
                    {.after_steps = config.adam_steps}};
  }
  // [/handover]
};

}  // namespace

int main(int argc, char** argv) try {
  // [parse]
  const auto config = parse_config<Config>(argc, argv);
  // [/parse]
  // [table]
  const Table table = read_csv(config.data);
  const std::tuple measured{table.tensor({"time"}), table.tensor({"position"})};
  // [/table]
  seed_everything(42);
  Surrogate model{config};
  // [mlflow]
  std::optional<MlflowLogger> tracker;
  if (!config.mlflow.empty())
    tracker.emplace(MlflowLoggerOptions{.experiment = "surrogate", .tracking_uri = config.mlflow});
  auto trainer = Trainer<>{config.trainer}.with(CsvLogger{"runs", {.name = "surrogate"}}, tracker);
  // [/mlflow]
  trainer.fit(model, TensorLoader{measured, {.batch_size = table.rows()}});
  for (const float time : {0.6F, 0.8F, 1.0F})
    fmt::print("x({}) = {:.4f}\n", time, model.forward(torch::tensor({time})).item<float>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
