// A whole learning loop, and acting alone. The contenders take turns, and ratios are taken within a turn.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <fulmen/compile.hpp>

#include "support/run.hpp"
#include "support/soft_actor_critic.hpp"
#include "support/timing.hpp"

namespace {

using torch::Tensor;

/// A soft actor-critic on a pendulum, in batches of 100. The time counts acting, the simulator, sampling and recording.
template <class Strategy>
class Learner {
 public:
  explicit Learner(bool compiles_acting) {
    const auto explore = [this](const Tensor& state) {
      const c10::NoGradGuard no_grad;
      return agent_.explore(state)[0];
    };
    explore_ = compiles_acting ? Policy{fulmen::compile(explore)} : Policy{explore};
  }

  double seconds_for(int steps) {
    return bench::cpu_seconds([&] {
      for (int step = 0; step < steps; ++step) {
        replay_.push(world_.step(explore_));
        run_.step(replay_.sample(100));
      }
    });
  }

  double mean_return() {
    const c10::InferenceMode inference;
    return examples::mean_return(
        [&](const auto& seen) { return agent_.best_action(examples::row_of(seen)).template item<float>(); });
  }

 private:
  using Policy = std::function<Tensor(const Tensor&)>;

  examples::SoftActorCritic agent_;
  examples::World world_;
  fulmen::ReplayBuffer<examples::Transitions> replay_;
  Policy explore_;
  fulmen::Trainer<fulmen::Cpu, Strategy> trainer_{{.max_steps = fulmen::unlimited}};
  decltype(trainer_.start(agent_)) run_ = trainer_.start(agent_);
};

/// Each iteration is 10,000 steps from another seed, in turns of 500.
void soft_actor_critic(benchmark::State& state) {
  constexpr int turns = 20;
  constexpr int steps = 500;
  std::map<std::string, std::vector<double>> seeds;
  for (std::uint64_t seed = 0; [[maybe_unused]] auto iteration : state) {
    fulmen::seed_everything(++seed);
    Learner<fulmen::SingleDevice> eager{false};
    fulmen::seed_everything(seed);
    Learner<fulmen::Compiled> compiled{false};
    fulmen::seed_everything(seed);
    Learner<fulmen::Compiled> acting{true};
    std::map<std::string, double> seconds;
    for (int turn = 0; turn < turns; ++turn) {
      seconds["eager"] += eager.seconds_for(steps);
      seconds["Compiled"] += compiled.seconds_for(steps);
      seconds["acting"] += acting.seconds_for(steps);
    }
    for (const auto& [name, total] : seconds) {
      seeds[name + "_us"].push_back(total * 1e6 / (turns * steps));
      if (name != "eager") seeds["eager/" + name].push_back(seconds["eager"] / total);
    }
    seeds["eager_return"].push_back(eager.mean_return());
    seeds["Compiled_return"].push_back(compiled.mean_return());
    seeds["acting_return"].push_back(acting.mean_return());
  }
  for (const auto& [name, values] : seeds) {
    state.counters[name] = bench::median(values);
    if (name.ends_with("return")) state.counters[name + "_worst"] = std::ranges::min(values);
  }
}

/// A 3-64-64-2 policy on one row.
template <class Network>
void acting(benchmark::State& state, Network network) {
  constexpr int calls = 20'000;
  const auto policy = [&](const Tensor& observation) { return network->forward(observation); };
  const auto act = fulmen::compile(policy);
  const Tensor observation = torch::randn({1, 3});
  const Tensor action = act(observation);

  std::map<std::string, std::vector<double>> turns;
  std::map<std::string, std::vector<double>> single_calls;
  const auto microseconds = [&](const std::string& name, const auto& call) {
    std::vector<double>& singles = single_calls[name];
    for (int i = 0; i < calls; ++i) singles.push_back(bench::wall_seconds(call) * 1e6);
    const double seconds = bench::cpu_seconds([&] {
      for (int i = 0; i < calls; ++i) call();
    });
    return turns[name + "_us"].emplace_back(seconds * 1e6 / calls);
  };
  for ([[maybe_unused]] auto turn : state) {
    const double libtorch = [&] {
      const c10::InferenceMode inference;
      return microseconds("LibTorch", [&] { policy(observation); });
    }();
    turns["compile/LibTorch"].push_back(microseconds("compile", [&] { act(observation); }) / libtorch);
    turns["into/LibTorch"].push_back(microseconds("into", [&] { act.into(action, observation); }) / libtorch);
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
  for (auto& [name, times] : single_calls) {
    std::ranges::sort(times);
    state.counters[name + "_p99.9_us"] = times[times.size() * 999 / 1000];
  }
}

torch::nn::Sequential in_sequence() {
  using namespace torch::nn;
  return Sequential{Linear{3, 64}, ReLU{}, Linear{64, 64}, ReLU{}, Linear{64, 2}};
}

BENCHMARK_CAPTURE(acting, module, examples::Perceptron{3, 2})->Iterations(15)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(acting, sequential, in_sequence())->Iterations(15)->Unit(benchmark::kMillisecond);
BENCHMARK(soft_actor_critic)->Iterations(5)->Unit(benchmark::kSecond);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
