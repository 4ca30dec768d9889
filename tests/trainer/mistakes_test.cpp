#include "support/pch.hpp"

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;

enum class Mistake : std::uint8_t { none, own_backward, kept_graph, unregistered_layer, eval_mode, schedule_by_epochs };

struct Model : fulmen::Module {
  explicit Model(Mistake chosen) : mistake{chosen} {
    if (chosen == Mistake::eval_mode) eval();
  }

  torch::Tensor training_step(const torch::Tensor& batch) {
    auto loss = (mistake == Mistake::unregistered_layer ? unregistered : registered)(batch * memory).square().mean();
    if (mistake == Mistake::own_backward) loss.backward();
    if (mistake == Mistake::kept_graph) memory = loss.tanh();
    return loss;
  }
  void validation_step(const torch::Tensor& batch) { log("val_loss", registered(batch).mean()); }
  auto configure_optimizers() {
    using namespace fulmen::optim;
    const auto interval = mistake == Mistake::schedule_by_epochs ? fulmen::Interval::epoch : fulmen::Interval::step;
    return Scheduled{SGD{parameters()}, WarmupCosineLR{{.total_steps = 3}}, {.interval = interval}};
  }

  Mistake mistake;
  torch::nn::Linear registered = register_module("registered", torch::nn::Linear(2, 1));
  torch::nn::Linear unregistered{2, 1};
  torch::Tensor frozen = register_parameter("frozen", torch::ones({}), /*requires_grad=*/false);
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

TEST_CASE("An optimizer whose trainable parameters the loss does not reach gets one warning", "[loops]") {
  const support::Warnings warnings;
  CHECK(fit(Mistake::none).global_step == 3);
  CHECK(support::Warnings::messages().empty());
  fit(Mistake::unregistered_layer);
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages().front(), ContainsSubstring("register_module"));
}

TEST_CASE("Training a module in eval mode gets one warning", "[loops]") {
  const support::Warnings warnings;
  fit(Mistake::eval_mode);
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages().front(), ContainsSubstring("call train()"));
}

template <class Schedule>
std::size_t warnings_about(const Schedule& schedule, fulmen::Interval interval, const fulmen::TrainerOptions& options) {
  const support::Warnings warnings;
  fulmen::detail::warn_if_sized_in_updates(schedule, interval, options);
  return support::Warnings::messages().size();
}

struct OwnSchedule {
  static void update(std::int64_t /*step*/, std::span<fulmen::optim::GroupRates> /*groups*/) {}
  static std::size_t total_steps() { return 30; }
};

TEST_CASE("A schedule that is sized in updates but advances by epochs gets a warning", "[loops]") {
  using enum fulmen::Interval;
  const support::Warnings warnings;
  fit(Mistake::schedule_by_epochs);
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages().front(), ContainsSubstring("{.interval = Interval::step}"));

  const fulmen::optim::OneCycleLR cycle{{.max_lr = 0.1, .total_steps = 30}};
  CHECK(warnings_about(cycle, epoch, {.max_epochs = 3}) == 1);
  CHECK(warnings_about(cycle, epoch, {.max_steps = 30}) == 1);
  CHECK(warnings_about(cycle, epoch, {.max_epochs = 30}) == 0);
  CHECK(warnings_about(cycle, epoch, {.max_steps = 3000}) == 0);
  CHECK(warnings_about(cycle, step, {.max_epochs = 3}) == 0);
  CHECK(warnings_about(OwnSchedule{}, epoch, {.max_epochs = 3}) == 1);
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
