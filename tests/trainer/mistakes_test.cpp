#include "support/pch.hpp"

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace mistakes_test {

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
    const auto interval = mistake == Mistake::schedule_by_epochs ? std::nullopt : std::optional{fulmen::Interval::step};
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
bool needs_interval(const Schedule& schedule, const fulmen::TrainerOptions& options) try {
  fulmen::optim::Scheduled entry{fulmen::optim::SGD{std::vector{torch::ones(1)}}, schedule};
  entry.start();
  fulmen::detail::check_interval(entry, fulmen::detail::RunState{{.options = options}});
  return false;
} catch (const fulmen::MisconfigurationError&) {
  return true;
}

struct OwnSchedule {
  static void update(std::int64_t /*step*/, std::span<fulmen::optim::GroupRates> /*groups*/) {}
  static std::size_t total_steps() { return 30; }
};

TEST_CASE("A schedule that is sized in updates does not advance by epochs unasked", "[loops]") {
  CHECK_THROWS_WITH(fit(Mistake::schedule_by_epochs), ContainsSubstring("{.interval = Interval::step}"));
  const fulmen::optim::CosineAnnealingLR cosine{{.t_max = 30}};
  CHECK(needs_interval(cosine, {.max_epochs = 3}));
  CHECK(needs_interval(cosine, {.max_steps = 30}));
  CHECK_FALSE(needs_interval(cosine, {.max_epochs = 20}));
  CHECK_FALSE(needs_interval(cosine, {.max_steps = 3000}));
  CHECK_FALSE(needs_interval(cosine, {.lightning_compatible = true, .max_epochs = 3}));
  CHECK(needs_interval(OwnSchedule{}, {.max_epochs = 30}));
  CHECK(needs_interval([](std::int64_t step) { return static_cast<double>(step) / 100; }, {.max_epochs = 3}));
  CHECK_FALSE(needs_interval([](std::int64_t step) { return 1 / static_cast<double>(step + 1); }, {.max_epochs = 3}));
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

}  // namespace mistakes_test
