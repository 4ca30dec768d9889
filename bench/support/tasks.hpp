#pragma once

// The comparison's workloads by name: a network and its data.

#include <cstdint>
#include <stdexcept>
#include <string>

#include <torch/torch.h>

#include "real_networks.hpp"
#include "workloads.hpp"

namespace bench {

struct Task {
  networks::Loss (*network)(torch::nn::Module&, const networks::Widths&);
  Workload data;
  double clip = 0;  ///< The limit of the gradients' norm.
};

/// Random inputs whose class is the largest of some linear functions of them.
inline Workload classification(std::int64_t steps, std::int64_t batch_size, networks::Widths row_shape,
                               std::int64_t classes) {
  row_shape.insert(row_shape.begin(), steps * batch_size);
  const auto inputs = torch::randn(row_shape);
  const auto rows = inputs.flatten(1);
  return {{}, batch_size, inputs, rows.mm(torch::randn({rows.size(1), classes})).argmax(1)};
}

inline Workload for_perceptron(std::int64_t steps, std::int64_t batch_size, const networks::Widths& widths) {
  Workload data = classification(steps, batch_size, {widths.front()}, widths.back());
  data.widths = widths;
  return data;
}

inline Workload images(std::int64_t steps, std::int64_t batch_size) {
  const Workload all = mlp();
  const std::int64_t rows = steps * batch_size;
  return {{},
          batch_size,
          all.inputs.narrow(0, 0, rows).view({-1, 1, 28, 28}).clone(),
          all.labels.narrow(0, 0, rows).clone()};
}

/// Each position is to name the token before it.
inline Workload text(std::int64_t steps, std::int64_t batch_size, std::int64_t length) {
  const auto tokens = torch::randint(networks::vocabulary, {steps * batch_size, length});
  return {{}, batch_size, tokens, tokens.roll(1, 1)};
}

/// Random actions, which are the better the more they point along a function of the state.
inline Workload rollout(std::int64_t steps, std::int64_t batch_size, std::int64_t observed, std::int64_t action_size) {
  const auto states = torch::randn({steps * batch_size, observed});
  const auto actions = torch::randn({steps * batch_size, action_size});
  const auto best = states.mm(torch::randn({observed, action_size}) / 4).tanh();
  const auto log_probabilities = networks::gaussian_log_probability(actions, torch::zeros(action_size));
  return {
      {}, batch_size, states, torch::column_stack({actions, log_probabilities, (actions * best).sum(1), best.sum(1)})};
}

/// Random inputs, and a function of them to learn.
inline Workload mapped(std::int64_t steps, std::int64_t batch_size, networks::Widths row_shape,
                       torch::Tensor (*function)(const torch::Tensor&)) {
  row_shape.insert(row_shape.begin(), steps * batch_size);
  const auto inputs = torch::randn(row_shape);
  return {{batch_size}, batch_size, inputs, function(inputs).contiguous()};
}

/// The solution sin(x) sin(y), and its Laplacian.
inline Workload field(std::int64_t steps, std::int64_t batch_size, torch::Dtype type = torch::kFloat) {
  const auto points = torch::rand({steps * batch_size, 2}, type) * 4 - 2;
  const auto solution = points.sin().prod(1);
  return {{}, batch_size, points, torch::column_stack({solution, -2 * solution})};
}

inline Task task_named(const std::string& name) {
  torch::manual_seed(0);
  const auto relu_perceptron = networks::perceptron<torch::relu>;
  if (name == "tiny") return {relu_perceptron, for_perceptron(7500, 32, {16, 64, 64, 4})};
  if (name == "mlp") return {relu_perceptron, mlp()};
  if (name == "odd") return {networks::perceptron<networks::exact_gelu>, for_perceptron(3000, 45, {37, 101, 53, 7})};
  if (name == "conv") return {networks::convolutional, images(500, 16)};
  if (name == "transformer") return {networks::transformer, text(1000, 8, networks::context_length)};
  if (name == "gated") return {networks::gated, classification(1000, 64, {32}, 10)};
  if (name == "policy") return {networks::policy, rollout(2000, 64, 17, networks::action_size)};
  if (name == "recurrent") return {networks::recurrent, classification(500, 32, {16, 8}, 4)};
  if (name == "derivatives") return {networks::physics_informed, field(1000, 64)};

  using T = const torch::Tensor&;
  const auto worths = [](T frames) {
    const auto actions = frames.flatten(1).narrow(1, 0, 6).argmax(1);
    return torch::column_stack({actions, 1 + (frames.mean({1, 2, 3}) * 50)});
  };
  const auto first_largest = [](T x) { return x.narrow(2, 0, 8).argmax(2); };
  const auto brightest = [](T x) { return x.mean({2, 3}).argmax(1); };
  const auto inwards = [](T x) { return x.mean(1, true) - x; };
  const auto smoothed = [](T x) { return (x + x.roll(1, -1)) / 2; };
  const auto summed = [](T x) { return x.sum(2, true); };
  if (name == "robot") return {networks::legged_robot, rollout(20, 1000, 48, networks::joints), 1};
  if (name == "tower") return {networks::tower, classification(12, 32, {8, 9, 9}, 9)};
  if (name == "atari") return {networks::atari, mapped(16, 32, {4, 84, 84}, worths)};
  if (name == "lstm") return {networks::lstm, mapped(50, 32, {32, 32}, first_largest)};
  if (name == "gpt") return {networks::gpt, text(10, 12, networks::gpt_context), 1};
  if (name == "unet") return {networks::unet, mapped(20, 8, {3, 32, 32}, smoothed)};
  if (name == "potential") return {networks::potential, mapped(20, 6, {networks::atoms, 3}, inwards)};
  if (name == "field") return {networks::neural_field, field(50, 4000)};
  if (name == "fourier") return {networks::fourier_operator, mapped(25, 20, {256, 2}, summed)};
  if (name == "physics") return {networks::physics_informed, field(80, 500, torch::kDouble)};
  if (name == "audio") return {networks::audio, mapped(20, 4, {1, 2000}, smoothed)};
  if (name == "depthwise") return {networks::depthwise, mapped(25, 16, {3, 48, 48}, brightest)};
  throw std::invalid_argument{"there is no workload " + name};
}

}  // namespace bench
