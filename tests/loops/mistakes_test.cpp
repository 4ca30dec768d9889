#include "support/pch.hpp"

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;

enum class Mistake : std::uint8_t { none, own_backward, kept_graph, unregistered_layer };

struct Model : fulmen::Module {
  explicit Model(Mistake chosen) : mistake{chosen} {}

  torch::Tensor training_step(const torch::Tensor& batch) {
    auto loss = (mistake == Mistake::unregistered_layer ? unregistered : registered)(batch * memory).square().mean();
    if (mistake == Mistake::own_backward) loss.backward();
    if (mistake == Mistake::kept_graph) memory = loss.tanh();
    return loss;
  }
  void validation_step(const torch::Tensor& batch) { log("val_loss", registered(batch).mean()); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }

  Mistake mistake;
  torch::nn::Linear registered = register_module("registered", torch::nn::Linear(2, 1));
  torch::nn::Linear unregistered{2, 1};
  torch::Tensor memory = torch::ones({});
};

fulmen::FitResult fit(Mistake mistake, const fulmen::RunOptions& options = {},
                      std::optional<fulmen::EarlyStopping> stopping = {}) {
  const auto model = std::make_unique<Model>(mistake);
  const std::vector data(3, torch::ones({4, 2}));
  return fulmen::Trainer<>{{.max_epochs = 1}}.with(std::move(stopping)).fit(model.get(), data, options);
}

TEST_CASE("A graph that is differentiated twice is explained in the trainer's terms", "[loops]") {
  CHECK_THROWS_WITH(fit(Mistake::own_backward), ContainsSubstring("Leave loss.backward() out of training_step"));
  CHECK_THROWS_WITH(fit(Mistake::kept_graph), ContainsSubstring("detach() what it keeps"));
}

TEST_CASE("An optimizer that the loss does not reach gets one warning", "[loops]") {
  const support::Warnings warnings;
  CHECK(fit(Mistake::none).global_step == 3);
  CHECK(support::Warnings::messages().empty());
  fit(Mistake::unregistered_layer);
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages().front(), ContainsSubstring("register_module"));
}

TEST_CASE("A folder as ckpt_path leads to latest_checkpoint", "[loops]") {
  const support::TempDir dir;
  CHECK_THROWS_WITH(fit(Mistake::none, {.ckpt_path = dir.path()}), ContainsSubstring("latest_checkpoint(folder)"));
}

TEST_CASE("A monitor that only validation logs asks for validation data", "[loops]") {
  CHECK_THROWS_WITH(fit(Mistake::none, {}, fulmen::EarlyStopping{{.monitor = "val_loss"}}),
                    ContainsSubstring("give fit validation data"));
}

}  // namespace
