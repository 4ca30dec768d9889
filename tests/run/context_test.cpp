#include "support/pch.hpp"
// The precompiled header comes first.

#include <thread>

namespace context_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Tensors = std::vector<torch::Tensor>;

/// A batch whose first value is negative gives no loss.
struct Asking : Module {
  torch::Tensor weight = register_parameter("weight", torch::ones({1}));
  std::function<void(RunContext&)> in_step = [](RunContext&) {};
  std::function<void(RunContext&)> after_backward = [](RunContext&) {};
  std::function<void(RunContext&)> in_validation = [](RunContext&) {};

  std::optional<StepOutput> training_step(const torch::Tensor& batch) {
    in_step(context());
    if (batch[0].item<float>() < 0) return std::nullopt;
    return StepOutput{(weight * batch).mean(), batch.size(0)};
  }
  void on_after_backward() { after_backward(context()); }
  void validation_step(const torch::Tensor& /*batch*/, std::int64_t /*batch_idx*/, std::int64_t dataloader_idx) {
    CHECK(context().dataloader_idx() == dataloader_idx);
    in_validation(context());
  }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEST_CASE("a run tells where it stands in an accumulation window", "[run]") {
  Asking model;
  std::vector<std::pair<double, double>> windows;
  model.after_backward = [&](RunContext& run) {
    windows.emplace_back(run.gradient_window().divisor, run.gradient_window().weight);
  };
  Trainer<> trainer{{.accumulate_grad_batches = 3}};
  auto run = trainer.start(model);
  run.step(torch::ones(4));
  CHECK(run.step_had_loss());
  run.step(-torch::ones(4));
  CHECK_FALSE(run.step_had_loss());
  CHECK(run.accumulated_batches() == 2);
  run.step(torch::ones(2));
  CHECK(windows == std::vector<std::pair<double, double>>{{12, 4}, {12, 6}});  // three batches of four were expected
  CHECK(run.accumulated_batches() == 0);
  CHECK(run.gradient_window().weight == 0);
  run.end_epoch();
  run.step(torch::ones(2));
  CHECK(run.total_batches() == 4);
  CHECK_THROWS_WITH(run.gradient_window(1), ContainsSubstring("optimizer_idx is 1, but the run has 1"));
}

TEST_CASE("requests to stop show once they are agreed, even while they wait", "[run]") {
  Asking model;
  Trainer<> trainer{{.min_steps = 5}};
  auto run = trainer.start(model);
  run.request_stop();
  CHECK(run.agreed_stop_requests().bits == 0);
  CHECK_FALSE(run.should_stop());
  CHECK(run.agreed_stop_requests().contains(StopReason::requested));
}

TEST_CASE("a run tells which loop logged a name", "[run]") {
  Asking model;
  model.in_step = [](RunContext& run) {
    run.log("each", 1);
    run.log("mean", 1, {.on_epoch = true, .on_step = false});
  };
  model.in_validation = [](RunContext& run) {
    run.log("held_out", 1, {.add_dataloader_idx = false});
    CHECK(run.was_logged("held_out", LoggedBy::evaluation));
    CHECK_FALSE(run.was_logged("held_out", LoggedBy::training));
  };
  Trainer<> trainer;
  auto run = trainer.start(model);
  run.step(torch::ones(1));
  const Tensors one{torch::ones(1)};
  run.validate(std::tie(one, one));
  CHECK(run.was_logged("each", LoggedBy::training_step));
  CHECK(run.was_logged("mean", LoggedBy::training));
  CHECK_FALSE(run.was_logged("mean", LoggedBy::training_step));
  CHECK_FALSE(run.was_logged("held_out", LoggedBy::evaluation));
}

struct InTwoParts : SingleDevice {
  auto training_step(RunContext& /*run*/, auto& module, torch::Tensor& batch, auto& next) {
    torch::Tensor first = batch.narrow(0, 0, 1);
    torch::Tensor rest = batch.narrow(0, 1, 3);
    next(module, first);
    return next(module, rest);
  }
};

TEST_CASE("what a step logs weighs the rows that its strategy gives it", "[run]") {
  Asking model;
  Trainer<Cpu, InTwoParts> trainer;
  auto run = trainer.start(model);
  model.in_step = [value = 0](RunContext& context) mutable {
    context.log("value", value += 10, {.on_epoch = true, .on_step = false});
  };
  run.step(torch::ones(4));
  run.end_epoch();
  CHECK(run.metrics().at("value") == (1 * 10 + 3 * 20) / 4.0);
}

TEST_CASE("callbacks share one object of a type for each run", "[run]") {
  Asking model;
  Trainer<> trainer;
  for (int turn = 0; turn < 2; ++turn) {
    auto run = trainer.start(model);
    CHECK(run.has_own_loop());
    run.shared<std::vector<int>>().push_back(1);
    CHECK(run.shared<std::vector<int>>() == std::vector{1});
    CHECK(run.shared<int>() == 0);
  }
}

TEST_CASE("a strategy can defer and divert what is logged", "[run]") {
  Asking model;
  Trainer<> trainer;
  auto run = trainer.start(model);

  SECTION("deferred") {
    {
      DeferredLogs logs = run.defer_logs();
      run.log("kept", torch::tensor(1));
      logs.for_each_tensor([](torch::Tensor& tensor) { tensor = tensor + 4; });
      logs.release();
    }
    {
      const DeferredLogs logs = run.defer_logs();
      run.log("dropped", torch::tensor(1));
    }
    CHECK(run.metrics() == Metrics{{"kept", 5}});
  }
  SECTION("diverted") {
    Asking copy;
    std::vector<LogCall> calls;
    {
      AttachedModules attached{run};
      attached.attach(copy);
      attached.divert_logs(&calls);
      std::jthread{[&] { copy.log("step", copy.context().global_step() + 2); }}.join();
    }
    REQUIRE(calls.size() == 1);
    CHECK(calls[0].value.item() == 2);
    CHECK(run.metrics().empty());
    CHECK_THROWS_WITH(copy.context(), ContainsSubstring("there is no run"));
  }
}

}  // namespace

}  // namespace context_test
