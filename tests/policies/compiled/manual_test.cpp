#include "support/pch.hpp"

#include "policies/compiled/scripted.hpp"

namespace manual_test {

namespace {

using capture_tests::Batch;
using capture_tests::classified_rows;
using capture_tests::distance;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using torch::nn::functional::cross_entropy;
namespace nn = torch::nn;
namespace optim = fulmen::optim;

/// Two networks, a target for the second, and hooks that keep all that they are shown.
struct Watched : fulmen::Module {
  nn::Sequential first = register_module("first", nn::Sequential{nn::Linear{6, 6}, nn::Dropout{0.1}, nn::Tanh{}});
  nn::Linear second = register_module("second", nn::Linear{6, 3});
  nn::Linear target = register_module("target", nn::Linear{6, 3});
  std::vector<std::string> hooks;
  std::vector<Tensor> seen;

  Tensor loss(const Batch& batch) { return cross_entropy(second(first->forward(get<0>(batch))), get<1>(batch)); }

  void see(const std::string& hook, const std::vector<Tensor>& tensors = {}) {
    hooks.push_back(hook);
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) seen.push_back(torch::tensor(tensor.sum().item<double>()));
    }
  }
  void on_before_zero_grad() { see("zero_grad"); }
  void on_before_backward(const Tensor& loss) { see("before_backward", {loss}); }
  void on_after_backward() {
    see("after_backward", {second->weight.grad().defined() ? second->weight.grad()[0] : Tensor{}});
  }
  void on_before_optimizer_step() { see("step", {target->weight}); }
  void on_train_batch_end() { see_metrics("batch_end"); }
  void see_metrics(const std::string& hook) {
    for (const auto& [name, value] : context().metrics()) see(hook + name, {torch::tensor(value)});
  }
};

/// The calls of manual optimization, in one type for all trainers.
struct Controls {
  std::function<void(const Tensor&, const fulmen::BackwardOptions&)> backward;
  std::function<void(int)> zero_grad;
  std::function<void(int)> step;
  std::function<void(int, const std::function<Tensor()>&)> step_with;
  std::function<void(int, const std::function<void()>&)> toggled;

  void update(int optimizer, const Tensor& loss) const {
    zero_grad(optimizer);
    backward(loss, {});
    step(optimizer);
  }
};

struct Manual;
using Step = std::function<void(Manual&, const Batch&, const Controls&)>;

struct Manual : Watched {
  static constexpr bool automatic_optimization = false;
  Step step;

  void training_step(const Batch& batch, auto& optimizers) {
    step(*this, batch,
         {[&](const Tensor& loss, const fulmen::BackwardOptions& options) { optimizers.backward(loss, options); },
          [&](int index) { optimizers.zero_grad(index); }, [&](int index) { optimizers.step(index); },
          [&](int index, const std::function<Tensor()>& closure) { optimizers.step(index, closure); },
          [&](int index, const std::function<void()>& code) {
            const auto frozen = optimizers.toggle(index);
            code();
          }});
  }
  auto configure_optimizers() {
    return std::tuple{optim::Adam{first->parameters(), {.lr = 1e-2}},
                      optim::SGD{second->parameters(), {.lr = 0.1, .momentum = 0.9}},
                      std::make_unique<torch::optim::LBFGS>(
                          target->parameters(), torch::optim::LBFGSOptions{0.05}.max_iter(2).history_size(1))};
  }
};

struct Outcome {
  std::vector<std::string> hooks;
  std::vector<Tensor> tensors;
  fulmen::CompiledStats stats{};
  fulmen::CompiledStats evaluation{};
  std::string explanation{};
};

constexpr std::int64_t steps = 30;

template <class Model, class Strategy>
Outcome run(const auto& use) {
  const support::Warnings warnings;
  const std::vector<Batch> batches = classified_rows(steps * 8);
  fulmen::seed_everything(7);
  Model model;
  fulmen::Trainer<fulmen::Cpu, Strategy> trainer{{.max_epochs = 1}};
  use(trainer, model, batches);
  Outcome outcome{model.hooks, model.seen};
  for (const Tensor& parameter : model.parameters()) outcome.tensors.push_back(parameter);
  outcome.tensors.push_back(torch::rand({}));
  if constexpr (!std::same_as<Strategy, fulmen::SingleDevice>) {
    const Strategy& strategy = trainer.accelerator().strategy();
    outcome.stats = strategy.stats();
    outcome.evaluation = strategy.evaluation_stats();
    outcome.explanation = strategy.explain() + strategy.explain_evaluation();
  }
  return outcome;
}

/// What `Captured` and `Compiled` give, once it is seen to be what `SingleDevice` gives.
template <class Model>
std::array<Outcome, 2> require_as_eager(const auto& use) {
  const Outcome eager = run<Model, fulmen::SingleDevice>(use);
  std::array both{run<Model, fulmen::Captured>(use), run<Model, fulmen::Compiled>(use)};
  CAPTURE(both[0].explanation, both[1].explanation);
  CHECK(both[0].hooks == eager.hooks);
  CHECK(both[1].hooks == eager.hooks);
  CHECK(distance(both[0].tensors, eager.tensors) == 0);
  CHECK(distance(both[1].tensors, eager.tensors) < 2e-5);
  return both;
}

std::array<Outcome, 2> require_as_eager(const Step& step) {
  return require_as_eager<Manual>([&](auto& trainer, Manual& model, const auto& batches) {
    model.step = step;
    trainer.fit(model, batches);
  });
}

void require_replayed(const Step& step) {
  for (const Outcome& outcome : require_as_eager(step)) {
    CAPTURE(outcome.explanation);
    CHECK(outcome.stats.replayed >= steps / 2);
    CHECK(outcome.stats.eager <= 1);
  }
}

using B = const Batch&;
using C = const Controls&;

TEST_CASE("Manual steps are replayed, and hooks see what they see eagerly", "[capture]") {
  SECTION("two updates, a toggle and a target network") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      const Tensor goal = self.target(get<0>(batch)).detach();
      const Tensor error = torch::mse_loss(self.second(get<0>(batch)), goal + torch::randn_like(goal));
      self.log("error", error);
      optimizers.update(1, error);
      optimizers.toggled(0, [&] { optimizers.update(0, self.loss(batch)); });
      fulmen::optim::polyak_update(self.target, self.second, 0.05);
    });
  }
  SECTION("a target that is updated by hand") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      optimizers.update(
          1, self.loss(batch) + torch::mse_loss(self.second(get<0>(batch)), self.target(get<0>(batch)).detach()));
      const torch::NoGradGuard no_grad;
      torch::_foreach_mul_(self.target->parameters(), 0.9);
      torch::_foreach_add_(self.target->parameters(), self.second->parameters(), 0.1);
      self.target->bias.mul_(0.99);
    });
  }
  SECTION("an update on every third step, and another that accumulates") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      optimizers.backward(self.loss(batch), {});
      if (self.context().batch_idx() % 2 == 1) optimizers.step(1), optimizers.zero_grad(1);
      if (self.context().batch_idx() % 3 == 2) optimizers.update(0, self.first->forward(get<0>(batch)).square().mean());
    });
  }
  SECTION("a GAN's, whose fakes serve two losses") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      const Tensor fake = self.first->forward(torch::randn({8, 6}));
      const Tensor critic =
          torch::softplus(-self.second(get<0>(batch))).mean() + torch::softplus(self.second(fake.detach())).mean();
      optimizers.update(1, critic);
      optimizers.toggled(0, [&] {
        const Tensor generator = torch::softplus(-self.second(fake)).mean();
        optimizers.update(0, generator);
        self.log("sum", critic + generator);
      });
    });
  }
  SECTION("a gradient penalty, whose leaf gets its gradient too") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      const Tensor fake = self.first->forward(torch::randn({8, 6}));
      const Tensor mixed = torch::lerp(get<0>(batch), fake.detach(), 0.3).requires_grad_();
      const Tensor scores = self.second(mixed).tanh();
      const Tensor slope = torch::autograd::grad({scores.sum()}, {mixed}, {}, true, true)[0];
      optimizers.update(1, (slope.norm(2, 1) - 1).square().mean());
      self.seen.push_back(mixed.grad());
      optimizers.toggled(0, [&] { optimizers.update(0, self.second(fake).mean()); });
    });
  }
  SECTION("a hidden state that is cut off after each update") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      Tensor hidden = get<0>(batch);
      for (int part = 0; part < 3; ++part) {
        hidden = self.first->forward(hidden);
        optimizers.update(0, hidden.square().mean());
        hidden.detach_();
      }
    });
  }
  SECTION("a loss that is read after backward") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      const Tensor loss = self.loss(batch);
      optimizers.update(1, loss);
      self.log("read", loss.item<double>());
    });
  }
  SECTION("a closure, which L-BFGS calls again and again") {
    require_replayed([](Manual& self, B batch, C optimizers) {
      optimizers.step_with(2, [&] {
        optimizers.zero_grad(2);
        Tensor loss = torch::mse_loss(self.target(get<0>(batch)), get<0>(batch).narrow(1, 0, 3));
        optimizers.backward(loss, {});
        return loss;
      });
    });
  }
}

TEST_CASE("Unusual manual steps give what they give eagerly", "[capture]") {
  SECTION("a retained graph") {
    require_as_eager([](Manual& self, B batch, C optimizers) {
      const Tensor loss = self.loss(batch);
      optimizers.backward(loss, {.retain_graph = true});
      optimizers.backward(loss.square(), {});
      for (const int index : {0, 1}) optimizers.step(index), optimizers.zero_grad(index);
    });
  }
  SECTION("two losses that lead to one leaf of the step's own") {
    require_as_eager([](Manual& self, B batch, C optimizers) {
      const Tensor leaf = (get<0>(batch) * 2).requires_grad_();
      const Tensor later = self.first->forward(leaf).mean();
      optimizers.update(1, self.second(leaf).square().mean());
      optimizers.update(0, later);
      optimizers.update(1, self.second(leaf).tanh().mean());
      self.seen.push_back(leaf.grad());
    });
  }
  SECTION("backward with inputs") {
    const auto both = require_as_eager([](Manual& self, B batch, C optimizers) {
      optimizers.zero_grad(1);
      optimizers.backward(self.loss(batch), {.inputs = {self.second->weight}});
      optimizers.step(1);
    });
    CHECK_THAT(both[1].stats.fallback.value_or(""), ContainsSubstring("inputs"));
  }
  SECTION("gradients that the step clips, and weights that it clamps") {
    require_as_eager([](Manual& self, B batch, C optimizers) {
      optimizers.zero_grad(1);
      optimizers.backward(self.loss(batch), {});
      nn::utils::clip_grad_norm_(self.second->parameters(), 0.1);
      self.second->bias.mutable_grad().mul_(2);
      optimizers.step(1);
      self.second->weight.data().clamp_(-0.3, 0.3);
    });
  }
  SECTION("a value from before an update that is used after it") {
    require_as_eager([](Manual& self, B batch, C optimizers) {
      const Tensor before = self.second(get<0>(batch)).detach();
      optimizers.update(1, self.loss(batch));
      self.log("moved", (self.second(get<0>(batch)) - before).abs().mean());
    });
  }
  SECTION("a second backward through one graph, which throws") {
    require_as_eager([](Manual& self, B batch, C optimizers) {
      const Tensor loss = self.loss(batch);
      optimizers.update(1, loss);
      CHECK_THROWS_WITH(optimizers.backward(loss * 2, {}), ContainsSubstring("differentiated already"));
    });
  }
}

struct Alternating : Watched {
  Tensor training_step(const Batch& batch, std::int64_t /*batch_idx*/, std::int64_t optimizer_idx) {
    return optimizer_idx == 0 ? loss(batch) : loss(batch).square();
  }
  Tensor validation_step(const Batch& batch) {
    log("loss", loss(batch));
    return second(get<0>(batch)).softmax(1);
  }
  void on_validation_batch_end(const Tensor& output) { see("validated", {output[0][0]}); }
  void on_validation_end() { see_metrics("validation_end"); }
  void test_step(const Batch& batch) {
    log("tested", loss(batch) * static_cast<double>(context().batch_idx()) / steps);
  }
  auto predict_step(const Batch& batch) { return std::pair{second(get<0>(batch)), get<0>(batch).argmax(1)}; }

  auto configure_optimizers() {
    return std::tuple{optim::Adam{first->parameters(), {.lr = 1e-2}}, optim::SGD{second->parameters(), {.lr = 0.1}}};
  }
};

TEST_CASE("Steps with several optimizers are replayed, and so is evaluation", "[capture]") {
  const auto stage = GENERATE(fulmen::Stage::fit, fulmen::Stage::test, fulmen::Stage::predict);
  const auto both = require_as_eager<Alternating>([&](auto& trainer, Alternating& model, const auto& batches) {
    if (stage == fulmen::Stage::fit) {
      trainer.fit(model, batches, batches);
    } else if (stage == fulmen::Stage::test) {
      model.seen.push_back(torch::tensor(trainer.test(model, batches).at("tested")));
    } else {
      for (const auto& [scores, labels] : trainer.predict(model, batches))
        model.seen.insert(model.seen.end(), {scores, labels});
    }
  });
  for (const Outcome& outcome : both) {
    CAPTURE(outcome.explanation);
    CHECK(outcome.evaluation.replayed >= steps - 5);
    if (stage == fulmen::Stage::fit) CHECK(outcome.stats.replayed >= 2 * (steps - 5));
  }
}

}  // namespace

}  // namespace manual_test
