#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numbers>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "pendulum.hpp"
#include "perceptron.hpp"

namespace examples {

/// States, actions, rewards and next states, each with rows.
using Transitions = std::array<torch::Tensor, 4>;

/// Two estimates of what an action is worth.
struct Critics : torch::nn::Module {
  Perceptron first = register_module("first", Perceptron{4, 1});
  Perceptron second = register_module("second", Perceptron{4, 1});

  std::array<torch::Tensor, 2> forward(const torch::Tensor& states, const torch::Tensor& actions) {
    const torch::Tensor both = torch::cat({states, actions}, 1);
    return {first(both), second(both)};
  }
};

struct SoftActorCritic : fulmen::Module {
  using Tensor = torch::Tensor;

  Perceptron actor = register_module("actor", Perceptron{3, 2});
  std::shared_ptr<Critics> critics = register_module("critics", std::make_shared<Critics>());
  std::shared_ptr<Critics> targets = register_module("targets", std::make_shared<Critics>());
  Tensor log_temperature = register_parameter("log_temperature", torch::zeros({}));
  std::vector<Tensor> critic_weights = critics->parameters();
  std::vector<Tensor> target_weights = targets->parameters();

  SoftActorCritic() { fulmen::optim::polyak_update(target_weights, critic_weights, /*tau=*/1); }

  Tensor best_action(const Tensor& states) { return actor(states).narrow(1, 0, 1).tanh(); }

  /// Random actions, and their log-probabilities.
  std::array<Tensor, 2> explore(const Tensor& states) {
    const auto mean_and_spread = actor(states).chunk(2, 1);
    const Tensor log_spread = mean_and_spread[1].clamp(-20, 2);
    const Tensor noise = torch::randn_like(log_spread);
    const Tensor actions = (mean_and_spread[0] + noise * log_spread.exp()).tanh();
    const Tensor stretch = log_spread + (1.000001 - actions.square()).log();
    return {actions, -0.5 * (noise.square() + std::log(2 * std::numbers::pi)) - stretch};
  }

  /// What states are worth under the actor's policy, with a bonus for its entropy, and the log-probabilities.
  std::array<Tensor, 2> soft_value(Critics& judges, const Tensor& states) {
    const auto [actions, log_probabilities] = explore(states);
    const auto [first, second] = judges.forward(states, actions);
    return {torch::minimum(first, second) - log_temperature.detach().exp() * log_probabilities, log_probabilities};
  }

  // [sac-step]
  static constexpr bool automatic_optimization = false;
  enum Optimizer : std::uint8_t { of_critics, of_actor };

  void training_step(const Transitions& batch, auto& optimizers) {
    const auto& [states, actions, rewards, next_states] = batch;
    const auto update = [&](Optimizer which, const Tensor& loss) {
      optimizers.zero_grad(which);
      optimizers.backward(loss);
      optimizers.step(which);
    };

    const Tensor goal = [&] {
      const torch::NoGradGuard no_grad;
      return rewards + 0.99 * soft_value(*targets, next_states)[0];
    }();
    const auto [first, second] = critics->forward(states, actions);
    update(of_critics, torch::mse_loss(first, goal) + torch::mse_loss(second, goal));

    const auto critics_frozen = optimizers.toggle(of_actor);
    const auto [value, log_probabilities] = soft_value(*critics, states);
    const Tensor excess_entropy = 1 - log_probabilities.detach();
    update(of_actor, (log_temperature * excess_entropy - value).mean());

    fulmen::optim::polyak_update(target_weights, critic_weights, /*tau=*/0.005);
  }
  // [/sac-step]

  auto configure_optimizers() {
    using fulmen::optim::Adam;
    std::vector<Tensor> actor_weights = actor->parameters();
    actor_weights.push_back(log_temperature);
    return std::tuple{Adam{critic_weights, {.lr = 1e-3}}, Adam{actor_weights, {.lr = 1e-3}}};
  }
};

/// The episode under way. With these two hooks it is in every checkpoint.
struct World {
  Pendulum pendulum;
  std::int64_t steps = 0;

  /// Lets `policy` act once.
  Transitions step(const auto& policy) {
    if (steps++ % Pendulum::episode_steps == 0) pendulum = Pendulum::start(steps);
    const torch::Tensor state = row_of(pendulum.observe());
    const torch::Tensor action = policy(state);
    const float reward = pendulum.step(action.item<float>());
    return {state, action, row_of(std::array{reward}), row_of(pendulum.observe())};
  }

  fulmen::State state_dict() const { return {{"angle", pendulum.angle}, {"speed", pendulum.speed}, {"steps", steps}}; }
  void load_state_dict(const fulmen::State& state) {
    pendulum = {state.at("angle").as<double>(), state.at("speed").as<double>()};
    steps = state.at("steps").as<std::int64_t>();
  }
};

}  // namespace examples
