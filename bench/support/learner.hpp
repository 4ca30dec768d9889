#pragma once

// One module type for all of the comparison's workloads, so that each trainer is compiled once.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "tasks.hpp"

namespace bench {

struct Learner : fulmen::Module {
  networks::Loss network;
  std::function<void()> before_step = [] {};

  explicit Learner(const Task& task) {
    torch::manual_seed(0);
    network = task.network(*this, task.data.widths);
    if (task.data.inputs.scalar_type() == torch::kDouble) to(torch::kDouble);
  }

  torch::Tensor loss(const torch::Tensor& inputs, const torch::Tensor& labels) const {
    before_step();
    return network(inputs, labels);
  }

  torch::Tensor training_step(const Batch& batch) {
    auto value = loss(std::get<0>(batch), std::get<1>(batch));
    log("train_loss", value);
    return value;
  }

  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = learning_rate}}; }

  /// The mean loss of the first batches, without dropout.
  double evaluate(const Workload& data) {
    eval();
    const std::int64_t batches = std::clamp<std::int64_t>(data.steps() / 25, 2, 32);
    double sum = 0;
    for (std::int64_t row = 0; row < batches * data.batch_size; row += data.batch_size)
      sum += network(data.inputs.narrow(0, row, data.batch_size), data.labels.narrow(0, row, data.batch_size))
                 .item<double>();
    return sum / static_cast<double>(batches);
  }
};

}  // namespace bench
