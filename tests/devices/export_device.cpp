#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/export_c.hpp>

#include "export/machines.hpp"
#include "support/gpu.hpp"

namespace export_device {

namespace {

using torch::Tensor;

struct Model : fulmen::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(8, 8));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));

  Tensor training_step(const Tensor& x) {
    const Tensor y = (norm(layer(x)) + torch::arange(8, layer->weight.device())).unsqueeze(1);
    return torch::scaled_dot_product_attention(y, y, y).mean();
  }
  auto configure_optimizers() { return fulmen::optim::Adam{parameters()}; }
};

// ONNX files come from the same recordings.
TEST_CASE("A model on a GPU is exported as it is on the CPU", "[devices]") {
  support::need_gpus(1);
  Model model;
  const auto files_for = [&](c10::Device device) {
    const support::TempDir folder;
    const Tensor x = torch::randn({2, 4, 8}).to(device);
    model.to(device);
    model.train();
    const fulmen::ExportedLearner learner = fulmen::export_training_c(folder / "learner", model, x);
    model.eval();
    const auto function = [&](const Tensor& input) { return model.training_step(input); };
    fulmen::export_c(folder / "fixed", function, x);
    fulmen::export_c(folder / "live", {.learner = learner}, function, x);
    std::string all;
    for (const char* name : {"learner.c", "fixed.c", "live.c"}) all += export_tests::contents_of(folder / name);
    return all;
  };
  const std::string expected = files_for(c10::kCPU);
  CHECK_FALSE(expected.empty());
  CHECK(files_for(support::gpu(0)) == expected);
}

}  // namespace

}  // namespace export_device
