#include "network.hpp"

int main() {
  const auto [inputs, labels] = make_data();
  Network<> model;
  torch::optim::AdamW optimizer{model.parameters(), torch::optim::AdamWOptions{1e-3}};
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const torch::Tensor& rows : torch::randperm(inputs.size(0)).split(32)) {
      optimizer.zero_grad();
      model.loss({inputs.index_select(0, rows), labels.index_select(0, rows)}).backward();
      optimizer.step();
    }
  }
}
