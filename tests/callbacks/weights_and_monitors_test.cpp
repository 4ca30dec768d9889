#include "support/pch.hpp"

#include <fulmen/callbacks/model_summary.hpp>
#include <fulmen/callbacks/monitors.hpp>
#include <fulmen/callbacks/weight_averaging.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim.hpp>
#include <fulmen/policies/precision/cast.hpp>
#include <fulmen/policies/precision/fp16_mixed.hpp>
#include <fulmen/tuning/lr_find.hpp>

#include "support/files.hpp"
#include "support/temp_dir.hpp"

namespace weights_and_monitors_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using fulmen::Interval;
using fulmen::WeightAveraging;
using torch::Tensor;
using Batches = std::vector<Tensor>;

/// Moves only when a step says so.
struct FakeClock {
  using time_point = std::chrono::steady_clock::time_point;
  static inline time_point time{};
  static time_point now() { return time; }
};

/// Each update adds 1 to `position`, and its buffers count the steps. Steps take 1 s, and validation steps 100 s.
struct Walker : fulmen::Module {
  Tensor position = register_parameter("position", torch::zeros({}, torch::kDouble));
  Tensor alias = register_parameter("alias", position);
  Tensor seen = register_buffer("seen", torch::zeros({}, torch::kDouble));
  Tensor count = register_buffer("count", torch::zeros({}, torch::kLong));
  std::vector<double> validated;
  bool validation_throws = false;

  Tensor training_step(const Tensor& /*batch*/) {
    FakeClock::time += std::chrono::seconds{1};
    seen += 1;
    count += 1;
    return -position;
  }
  void validation_step(const Tensor& /*batch*/) {
    FakeClock::time += std::chrono::seconds{100};
    if (validation_throws) throw std::runtime_error{"no luck"};
    validated.push_back(position.item<double>());
  }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 1}}; }
};

Batches batches(std::size_t count) { return {count, torch::zeros({8})}; }

auto averaging(fulmen::TrainerOptions options, const fulmen::WeightAveragingOptions& how) {
  options.num_sanity_val_steps = 0;
  return fulmen::Trainer<>{options}.with(WeightAveraging{how}, fulmen::detail::ThroughputByClock<FakeClock>{},
                                         fulmen::MemoryMonitor{});
}

/// Descends `x * x`. Its second group never has a gradient, and its schedule halves the rates.
struct Bowl : fulmen::Module {
  Tensor x = register_parameter("x", torch::ones({}));
  Tensor idle = register_parameter("idle", torch::ones({}));
  Tensor noise = register_buffer("noise", torch::zeros({}));
  std::int64_t failing_step = -1;

  Tensor training_step(const Tensor& /*batch*/) {
    noise.uniform_();
    if (context().global_step() == failing_step) throw std::runtime_error{"no luck"};
    return x * x;
  }
  auto configure_optimizers() {
    using namespace fulmen::optim;
    return Scheduled{SGD{{{x}, {.lr = 0.1}}, {{idle}, {.lr = 0.4, .momentum = 0.9}}},
                     ExponentialLR{{.gamma = 0.5}},
                     {.interval = Interval::step}};
  }
};

}  // namespace

TEST_CASE("WeightAveraging validates with the average and trains on without it", "[callbacks]") {
  struct Case {
    fulmen::WeightAveragingOptions options;
    std::vector<double> validated;  // after positions 2, 4 and 6
    double final;
  };
  const auto [options, validated, final] = GENERATE(
      Case{{},
           {1.5, 2.5, 3.5},
           3.5},  // The newest weights have a share of 10/20, 10/21 and so on, for as long as that is above 1 - decay.
      Case{{.decay = 0.75}, {1.5, 4 - (75.0 / 77), 6 - (8743.0 / 7084)}, 6 - (8743.0 / 7084)},
      Case{{.decay = 0.25}, {1.75, 3.671875, 5.6669921875}, 5.6669921875},
      Case{{.frequency = 2, .start = 1}, {2, 3, 4}, 4},  // takes in 3 and 5
      Case{{.interval = Interval::epoch, .use_buffers = false}, {2, 3, 4}, 4});
  Walker model;
  averaging({.max_epochs = 3}, options).fit(model, batches(2), batches(1));
  REQUIRE(model.validated.size() == 3);
  for (std::size_t i = 0; i < 3; ++i) CHECK_THAT(model.validated[i], WithinAbs(validated[i], 1e-12));
  CHECK_THAT(model.position.item<double>(), WithinAbs(final, 1e-12));
  CHECK_THAT(model.seen.item<double>(), WithinAbs(options.use_buffers ? final : 6, 1e-12));
  CHECK(model.count.item<int>() == 6);
}

TEST_CASE("WeightAveraging keeps the infinities of a mask", "[callbacks]") {
  Walker model;
  const Tensor causal = torch::full({3, 3}, -HUGE_VAL).triu(1);
  const Tensor mask = model.register_buffer("mask", causal.clone());
  averaging({.max_epochs = 3}, {}).fit(model, batches(2), batches(1));
  CHECK(mask.equal(causal));
}

TEST_CASE("a checkpoint offers the average, and resumes from the trained weights", "[callbacks]") {
  const support::TempDir dir;
  auto trainer = averaging({.max_steps = 6}, {});
  {
    Walker model;
    auto run = trainer.start(model);
    for (const Tensor& batch : batches(3)) run.step(batch);
    model.validation_throws = true;
    CHECK_THROWS_WITH(run.validate(batches(1)), "no luck");
    run.save_checkpoint(dir / "3.ckpt");
    CHECK(model.position.item<double>() == 3);
  }
  const auto weights = fulmen::read_checkpoint(dir / "3.ckpt").at("state_dict");
  CHECK(weights.at("position").as<Tensor>().item<double>() == 2);
  CHECK(weights.at("alias").as<Tensor>().item<double>() == 2);

  Walker model;
  trainer.validate(model, batches(1), {.ckpt_path = dir / "3.ckpt"});
  CHECK(model.validated == std::vector{2.0});
  trainer.fit(model, batches(6), {.ckpt_path = dir / "3.ckpt"});
  CHECK_THAT(model.position.item<double>(), WithinAbs(3.5, 1e-12));
  CHECK_THROWS_WITH(WeightAveraging{{.decay = 1.5}}, ContainsSubstring("decay must be from 0 to 1, got 1.5"));
  CHECK_THROWS_WITH(WeightAveraging{{.frequency = 0}}, ContainsSubstring("frequency must be at least 1"));
}

TEST_CASE("throughput leaves validation out, and memory follows what is allocated", "[callbacks]") {
  Walker model;
  auto trainer = averaging({.accumulate_grad_batches = 2, .log_every_n_steps = 3, .max_epochs = 3}, {});
  const fulmen::Metrics before = trainer.fit(model, batches(4), batches(1)).metrics;
  CHECK(before.at("batches_per_sec") == 1);
  CHECK(before.at("samples_per_sec") == 8);

  const Tensor ballast = torch::ones({200 << 20}, torch::kByte);
  const fulmen::Metrics after = trainer.fit(model, batches(4), batches(1)).metrics;
  CHECK(after.at("peak_resident_mib") > 200);
  if (std::filesystem::exists("/proc/self/statm"))
    CHECK_THAT(after.at("resident_mib") - before.at("resident_mib"), WithinAbs(200, 40));
}

TEST_CASE("LearningRateMonitor logs the rates that the update used", "[callbacks]") {
  Bowl model;
  auto trainer = fulmen::Trainer<>{{.max_steps = 3}}.with(fulmen::LearningRateMonitor{{.log_momentum = true}});
  CHECK(trainer.fit(model, batches(5)).metrics ==
        fulmen::Metrics{{"lr/pg1", 0.025}, {"lr/pg1-momentum", 0}, {"lr/pg2", 0.1}, {"lr/pg2-momentum", 0.9}});
}

TEST_CASE("lr_find matches a plain sweep and leaves no trace", "[callbacks]") {
  Bowl model;
  model.x.mutable_grad() = torch::full({}, 7.0);
  const void* memory = model.x.data_ptr();
  const Tensor random = at::detail::getDefaultCPUGenerator().get_state();
  const fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp64> trainer{{.accumulate_grad_batches = 2}};
  const double threshold = GENERATE(4.0, 1e9);
  const fulmen::LrFindOptions options{
      .early_stop_threshold = threshold, .max_lr = 1e4, .min_lr = 1e-4, .num_training = 41};

  if (GENERATE(true, false)) {
    model.failing_step = 5;
    CHECK_THROWS_WITH(fulmen::lr_find(trainer, model, batches(3), options), "no luck");
  } else {
    const auto found = fulmen::lr_find(trainer, model, batches(3), options);
    std::vector<double> expected;
    double x = 1;
    double moving = 0;
    for (int i = 0; expected.empty() || expected.back() <= threshold * std::ranges::min(expected); ++i) {
      moving = (0.98 * moving) + (0.02 * x * x);
      expected.push_back(moving / (1 - std::pow(0.98, i + 1)));
      x -= std::pow(10, -4 + (i / 5.0)) * 2 * x;
    }
    REQUIRE(found.losses.size() == expected.size());
    CHECK(expected.size() < 41);
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK_THAT(found.losses[i], WithinRel(expected[i], 1e-9));
    CHECK_THAT(found.suggestion().value(), WithinAbs(0.5, 0.5));  // descent converges for rates from 0 to 1
    CHECK(found.suggestion() > 0.1);
  }
  CHECK(model.x.item<double>() == 1);
  CHECK(model.x.scalar_type() == torch::kFloat);
  CHECK(model.x.data_ptr() == memory);
  CHECK(model.x.grad().item<double>() == 7);
  CHECK(model.noise.item<double>() == 0);
  CHECK(at::detail::getDefaultCPUGenerator().get_state().equal(random));
  CHECK_THROWS_WITH(fulmen::lr_find(trainer, model, batches(3), {.min_lr = 2}), ContainsSubstring("got 2 and 1"));
  CHECK_THROWS_AS(fulmen::lr_find(trainer, model, batches(0)), fulmen::MisconfigurationError);
  CHECK_FALSE(fulmen::LrFindResult{}.suggestion());
}

TEST_CASE("lr_find ends when the loss overflows under a loss scaler", "[callbacks]") {
  Bowl model;
  model.failing_step = 50;
  const fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp16Mixed> trainer;
  const auto found = fulmen::lr_find(trainer, model, batches(3), {.max_lr = 1e30, .min_lr = 1e25});
  CHECK(found.losses.size() == 1);  // the first update takes x to -2e25, whose square is no float32
}

TEST_CASE("ModelSummary counts tied and frozen parameters once", "[callbacks]") {
  Bowl model;
  torch::nn::Linear wide{1000, 1000};
  wide->bias.requires_grad_(false);
  model.register_module("body", torch::nn::Sequential{wide, torch::nn::Dropout{}, wide})
      ->at<torch::nn::DropoutImpl>(1)
      .eval();
  const std::string totals = "1,001,002 parameters (1,000,002 trainable, 1,000 frozen), 4.00 MB\n";
  CHECK(fulmen::summarize(model, {.max_depth = -1}) ==
        "Name    Type           Params  Mode\n"
        "body    Sequential  1,001,000  train\n"
        "body.0  Linear      1,001,000  train\n"
        "body.1  Dropout             0  eval\n"
        "body.2  Linear      1,001,000  train\n" +
            totals);

  const support::TempDir dir;
  std::FILE* file = std::fopen((dir / "out").c_str(), "w");
  auto trainer = fulmen::Trainer<>{}.with(fulmen::ModelSummary{{.max_depth = 0, .stream = file}});
  static_cast<void>(trainer.start(model));
  std::fclose(file);
  CHECK(support::read_bytes(dir / "out") == totals);
}

}  // namespace weights_and_monitors_test
