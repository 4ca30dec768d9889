// A soft actor-critic swings a pendulum up. Kill it at any time: started again, it goes on from its last checkpoint.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/torch.h>

#include <fulmen/compile.hpp>
#include <fulmen/export_c.hpp>
#include <fulmen/onnx.hpp>

#include "support/soft_actor_critic.hpp"

int main(int argc, char** argv) try {
  std::filesystem::path out = "runs/sac";
  std::int64_t steps = 10'000;
  CLI::App app{"Trains a soft actor-critic on a pendulum, and exports its policy."};
  app.option_defaults()->always_capture_default();
  app.add_option("--out", out, "The folder for checkpoints and the exported policy");
  app.add_option("--steps", steps, "Updates in all");
  CLI11_PARSE(app, argc, argv);

  using namespace fulmen;
  using torch::Tensor;
  seed_everything(42);
  torch::set_num_threads(1);
  // [sac-loop]
  examples::SoftActorCritic agent;
  examples::World world;
  ReplayBuffer<examples::Transitions> replay{{.capacity = 100'000}};
  const auto explore = compile([&](const Tensor& state) { return agent.explore(state)[0]; });

  auto trainer = Trainer<Cpu, Compiled>{{.max_steps = steps}}.with(
      std::ref(world), replay, ModelCheckpoint{{.dirpath = out, .every_n_train_steps = 1000}});
  auto run = trainer.start(agent, {.ckpt_path = latest_checkpoint(out)});
  fmt::print("from step {}\n", run.global_step());
  while (!run.should_stop()) {
    replay.push(world.step(explore));
    run.step(replay.sample(100));
  }
  run.finish();
  // [/sac-loop]

  // [export]
  const auto policy = [&](const Tensor& states) { return agent.best_action(states); };
  export_onnx(out / "policy.onnx", policy, torch::zeros({1, 3}));
  // [/export]
  // [export-c]
  export_c(out / "policy", {.inputs = {"observation"}, .outputs = {"action"}}, policy, torch::zeros({1, 3}));
  // [/export-c]

  const auto act = compile(policy);
  const auto control = [&](const auto& observation) {
    return act(examples::row_of(observation)).template item<float>();
  };
  fmt::print("mean_return {:.1f}\n", examples::mean_return(control));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
