#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/activations.hpp>

#include "support/gpu.hpp"

namespace activations_device {

namespace {

// On a real GPU this is cuDNN's RNN, whose dropout state lives outside the generator.
TEST_CASE("A recomputed RNN gets the same dropout mask", "[devices]") {
  support::need_gpus(1);
  torch::nn::RNN rnn{torch::nn::RNNOptions{4, 16}.num_layers(2).dropout(0.5)};
  rnn->to(support::gpu(0));
  const torch::Tensor input = torch::ones({3, 2, 4}).to(support::gpu(0));
  std::vector<torch::Tensor> outputs;
  const auto block = [&](const torch::Tensor& x) { return outputs.emplace_back(std::get<0>(rnn(x))); };
  block(input);  // leaves a dropout state that has been used
  fulmen::checkpoint_activations(block, input).sum().backward();
  REQUIRE(outputs.size() == 3);
  CHECK_FALSE(outputs[1].cpu().equal(outputs[0].cpu()));
  CHECK(outputs[2].cpu().equal(outputs[1].cpu()));
}

}  // namespace

}  // namespace activations_device
