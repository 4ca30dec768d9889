#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <tuple>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

namespace device_tests {

using Batch = std::tuple<torch::Tensor, torch::Tensor>;

/// Fixed rows of four inputs and one of three labels.
inline Batch rows(std::int64_t count, c10::Device device = c10::kCPU) {
  const auto inputs = torch::arange(count * 4, torch::kFloat).mul(0.7).sin().view({count, 4});
  return {inputs.to(device), inputs.narrow(1, 0, 3).argmax(1).to(device)};
}

inline fulmen::TensorLoader<Batch> loader(std::int64_t count, c10::Device device = c10::kCPU, int batch_size = 4) {
  return fulmen::TensorLoader{rows(count, device), {.batch_size = batch_size, .seed = 3, .shuffle = true}};
}

struct Traits {
  double dropout = 0;
  bool has_norm = false;
  fulmen::Interval schedule = fulmen::Interval::epoch;
  std::int64_t overflows_every = 0;  ///< Multiplies the loss of such steps by 1e30.
};

/// Its first weights are always the same, and so are the generators' states after its construction.
struct Classifier : fulmen::Module {
  explicit Classifier(const Traits& given = {}) : traits{given} {
    torch::manual_seed(1);
    net->push_back(torch::nn::Linear{torch::nn::LinearOptions{4, 8}.bias(!traits.has_norm)});
    if (traits.has_norm) net->push_back(torch::nn::BatchNorm1d{8});
    net->push_back(torch::nn::Tanh{});
    net->push_back(torch::nn::Linear{8, 3});
  }

  /// It drops out in evaluation too, so that a sanity check draws numbers.
  torch::Tensor forward(const torch::Tensor& inputs) {
    return net->forward(torch::dropout(inputs, traits.dropout, true));
  }

  torch::Tensor training_step(const Batch& batch) {
    const auto& [inputs, labels] = batch;
    in_step();
    const torch::Tensor scores = forward(inputs);
    const torch::Tensor loss = torch::nn::functional::cross_entropy(scores, labels);
    log("loss", loss, {.on_epoch = true, .prog_bar = true});
    log("accuracy", fulmen::metrics::accuracy(scores, labels), {.on_epoch = true});
    const bool overflows = traits.overflows_every > 0 && context().global_step() % traits.overflows_every == 0;
    return overflows ? loss * 1e30 : loss;
  }

  void validation_step(const Batch& batch) {
    log("val_loss", torch::nn::functional::cross_entropy(forward(std::get<0>(batch)), std::get<1>(batch)));
  }
  torch::Tensor predict_step(const Batch& batch) { return forward(std::get<0>(batch)); }

  auto configure_optimizers() {
    return fulmen::optim::Scheduled{fulmen::optim::AdamW{parameters(), {.lr = 0.02}},
                                    fulmen::optim::ExponentialLR{{.gamma = 0.95}},
                                    {.interval = traits.schedule}};
  }

  [[nodiscard]] Classifier replicate() const { return Classifier{traits}; }

  Traits traits;
  torch::nn::Sequential net = register_module("net", torch::nn::Sequential{});
  std::function<void()> in_step = [] {};
};

}  // namespace device_tests
