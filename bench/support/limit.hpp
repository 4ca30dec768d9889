#pragma once

// How fast the networks can be trained on LibTorch's BLAS: forward, backward and AdamW by hand, with no tensors.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "limit/convolutional.hpp"
#include "limit/perceptron.hpp"
#include "limit/transformer.hpp"
#include "networks.hpp"

namespace bench::limit {

/// One shuffled epoch. `ByHand::differentiate` gives the gradients for some rows of the workload.
template <class ByHand>
void train_as(Network& model, const Workload& workload) {
  const torch::NoGradGuard no_grad;
  Store store{model};
  ByHand network{store, workload};
  const torch::Tensor order = torch::randperm(workload.inputs.size(0));
  std::span rows{order.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(order.numel())};
  while (!rows.empty()) {
    const auto batch = rows.first(std::min(rows.size(), static_cast<std::size_t>(workload.batch_size)));
    network.differentiate(batch);
    store.update();
    rows = rows.subspan(batch.size());
  }
  store.write_back();
}

inline void train(Network& model, const Workload& workload) {
  const Architecture architecture = architecture_for(workload);
  if (architecture == Architecture::perceptron) train_as<Perceptron>(model, workload);
  if (architecture == Architecture::convolutional) train_as<Convolutional>(model, workload);
  if (architecture == Architecture::transformer) train_as<Transformer>(model, workload);
}

}  // namespace bench::limit
