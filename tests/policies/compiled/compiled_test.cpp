#include "support/pch.hpp"

#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>

#include "policies/compiled/scripted.hpp"
#include "support/temp_dir.hpp"

namespace compiled_test {

namespace {

using namespace capture_tests;
using Catch::Matchers::ContainsSubstring;
namespace nn = torch::nn;
namespace optim = fulmen::optim;
using Change = std::function<Tensor(Scripted&, const Tensor& logits)>;

/// Over some dozens of updates, roundings add up to far less than this. A stale step is off by 1e-3 or more.
constexpr double roundings = 2e-5;

/// Requires the eager result under both strategies, from so many recordings under `Compiled`.
void require_fresh(const Script& script, std::int64_t recordings, std::int64_t eager_steps = 0) {
  const Experiment experiment{script, classified_rows(240), {.max_epochs = 2}};
  const Outcome eager = require_as_eager(experiment);
  CHECK(eager.stats.replayed >= 30);
  const Outcome compiled = train(experiment, fulmen::Compiled{});
  CAPTURE(compiled.warnings);
  CHECK(compiled.warnings.empty());
  CHECK(distance(compiled.state, eager.state) < roundings);
  CHECK(distance(compiled.seen.losses, eager.seen.losses) < roundings);
  CHECK(std::tuple{compiled.stats.recorded, compiled.stats.eager} == std::tuple{recordings, eager_steps});
}

void require_fresh(const Change& change, std::int64_t recordings, std::int64_t eager_steps = 0) {
  require_fresh(classifier(change), recordings, eager_steps);
}

struct Annealed : nn::Module {
  int calls = 0;
  Tensor forward(const Tensor& x) { return x * (1 + (0.01 * ++calls)); }
};

TEST_CASE("Whatever the host changes, a step gives what it gives eagerly", "[capture]") {
  using Z = const Tensor&;
  SECTION("a counter in a submodule") {
    require_fresh(
        [](Scripted& self) {
          classifier([inner = self.add(std::make_shared<Annealed>())](Scripted&, Z z) { return inner->forward(z); })(
              self);
        },
        2);
  }
  SECTION("a term in every 11th step") {
    require_fresh([](Scripted& self, Z z) { return self.batch_idx % 11 == 10 ? z + z.square() : z; }, 2);
  }
  SECTION("context()") {
    require_fresh([](Scripted& self, Z z) { return z / (1.5 + static_cast<double>(self.context().global_step())); }, 2);
  }
  SECTION("integers, and numbers that are no operands") {
    require_fresh(
        [](Scripted& self, Z z) { return z.clamp_max(0.01 * (++self.member) + 0.003) * (self.batch_idx + 1) / 30; }, 2);
    require_fresh(
        [](Scripted& self, Z z) {
          ++self.member;
          return torch::leaky_relu(z, 0.001 * self.member).pow(2).add(z, 0.002 * self.member);
        },
        2);
  }
  SECTION("both ends of a range") {
    require_fresh([](Scripted& self, Z z) { return ++self.member, z.clamp(-0.007 * self.member, 0.007 * self.member); },
                  2);
  }
  SECTION("a copy of a large buffer, which is then written through a view") {
    require_fresh(
        [](Scripted& self) {
          classifier([queue = self.register_buffer("queue", torch::randn({6000, 3}))](Scripted& own, Z z) {
            const Tensor scores = z.mm(queue.clone().t());
            queue.narrow(0, own.batch_idx * 8, 8).copy_(z.detach());
            return z + scores.narrow(1, 0, 240).reshape({8, 80, 3}).mean(1);
          })(self);
        },
        1);
  }
  SECTION("a number that starts to change late") {
    require_fresh([](Scripted& self, Z z) { return z * std::max(20.0, ++self.member) * 0.05; }, 2);
  }
  SECTION("a random choice on the host, and one by LibTorch") {
    require_fresh(
        [](Scripted& self) {
          classifier([coin = std::mt19937{1}](Scripted&, Z z) mutable { return coin() % 2 == 0 ? z : z.tanh(); })(self);
        },
        2);
    require_fresh([](Scripted&, Z z) { return torch::rand({}).item<float>() < 0.5 ? z : torch::dropout(z, 0.2, true); },
                  2);
  }
  SECTION("a seed that the step sets") {
    require_fresh([](Scripted&, Z z) { return torch::manual_seed(1), z + torch::rand({3}); }, 1);
  }
  SECTION("tensors that the host fills or replaces") {
    require_fresh([](Scripted& self, Z z) { return z * torch::tensor({1.0, 0.01 * ++self.member, 2.0}); }, 1);
    require_fresh(
        [](Scripted& self, Z z) {
          std::array<float, 3> shift{0, 0, static_cast<float>(self.batch_idx) / 30};
          const Tensor shifted = z + torch::from_blob(shift.data(), {3});
          shift[0] = 1;
          return shifted + torch::from_blob(shift.data(), {3});
        },
        1);
  }
  SECTION("a value that is read now and then") {
    require_fresh([](Scripted& self, Z z) { return self.batch_idx % 10 == 5 ? z / z.norm().item<double>() : z; }, 3);
  }
  SECTION("a logged value that the step reads back") {
    require_fresh(
        [](Scripted& self, Z z) {
          self.log("mean", z.mean());
          return self.batch_idx == 5 ? z * self.context().metrics().at("mean") : z;
        },
        3);
  }
  SECTION("skipped batches") {
    require_fresh(
        classifier() +
            [](Scripted& self) {
              self.step = [&self, step = self.step](Z x, Z y) {
                return self.batch_idx % 3 == 0 ? std::nullopt : step(x, y);
              };
            },
        1, 20);
  }
  SECTION("a state that is carried on in place") {
    require_fresh(
        [](Scripted& self) {
          classifier([state = self.register_buffer("state", torch::ones({3}))](Scripted&, Z z) {
            const Tensor mixed = z * (1 + state.clone());
            state.mul_(0.9).add_(z.detach().mean(0), 0.1);
            return mixed;
          })(self);
        },
        1);
  }
}

TEST_CASE("A number that starts too small to matter is not frozen", "[capture]") {
  const Script script = classifier([](Scripted& self, const Tensor& z) {
    return z.lerp(z.square(), 0.3 / (1 + std::exp(-3.0 * (++self.member - 21))));
  });
  const Experiment experiment{script, classified_rows(320)};
  const Outcome compiled = train(experiment, fulmen::Compiled{});
  CHECK(distance(compiled.state, require_as_eager(experiment).state) < roundings);
  CHECK(compiled.stats.eager == 0);
}

TEST_CASE("Under autocast a step that is made up eagerly sees the present weights", "[capture]") {
  Tensor kept;
  const Script script = [&](Scripted& self) {
    self.step = [&, layer = self.add(nn::Linear(6, 6))](const Tensor& x, const Tensor&) mutable {
      const Tensor z = layer(layer(x).tanh());
      if (self.batch_idx % 2 == 1) kept = z.detach();
      return Output{{(z - 1).square().mean()}};
    };
  };
  CHECK(require_as_eager<fulmen::Bf16Mixed>({script, classified_rows(240)}).stats.replayed > 10);
}

TEST_CASE("Operations that ask the host within LibTorch are replayed", "[capture]") {
  const auto check = [](const std::function<Tensor(const Tensor&, const Tensor&)>& loss) {
    require_fresh(
        [&](Scripted& self) {
          self.step = [&loss, layer = self.add(nn::Linear(6, 3))](const Tensor& x, const Tensor& y) mutable {
            return Output{{loss(layer(x), y)}};
          };
        },
        1);
  };
  check([](const Tensor& z, const Tensor& y) { return torch::mse_loss(z, torch::one_hot(y, 3).to(torch::kFloat)); });
  check([](const Tensor& z, const Tensor&) { return (z - z.max()).square().mean() + z.square().mean(); });
  const Tensor weights = torch::tensor({0.5F, 1.0F, 2.0F});
  check([&](const Tensor& z, const Tensor& y) {
    return torch::cross_entropy_loss(z, y, weights, at::Reduction::Mean, 1, 0.1);
  });
}

TEST_CASE("Compiled works with accumulation, clipping and 16 bits", "[capture]") {
  Experiment experiment{
      classifier(), classified_rows(157), {.accumulate_grad_batches = 3, .gradient_clip_val = 0.1, .max_epochs = 2}};
  const Outcome compiled = train(experiment, fulmen::Compiled{});
  CHECK(compiled.stats.replayed == 38);
  CHECK(distance(compiled.state, train(experiment, fulmen::SingleDevice{}).state) < roundings);
  const Outcome mixed = train<fulmen::Bf16Mixed>(experiment, fulmen::Compiled{});
  CHECK(mixed.stats.replayed == 38);
  CHECK(distance(mixed.state, compiled.state) < 0.02);
}

/// No hook sees its gradients, so the update is part of its program.
template <class Optimizer>
struct Plain : fulmen::Module {
  nn::Sequential network =
      register_module("network", nn::Sequential{nn::Linear(6, 21), nn::Tanh(), nn::Dropout(0.1), nn::Linear(21, 3)});
  Tensor rare = register_parameter("rare", torch::ones({3}));
  Optimizer::Options options;

  explicit Plain(const Optimizer::Options& options) : options{options} {}

  Tensor training_step(const Batch& batch, std::int64_t batch_idx) {
    Tensor logits = network->forward(std::get<0>(batch)) * (1 + (0.01 * static_cast<double>(context().global_step())));
    if (batch_idx % 4 == 3) logits = logits * rare;
    return nn::functional::cross_entropy(logits, std::get<1>(batch));
  }

  auto configure_optimizers() {
    auto slower = options;
    slower.lr /= 2;
    return optim::Scheduled{Optimizer{{network->parameters(), options}, {{rare}, slower}},
                            optim::StepLR{{.gamma = 0.9, .step_size = 7}},
                            {.interval = fulmen::Interval::step}};
  }
};

/// The weights and the last gradients after a fit with two paths, two shapes and a changing number.
template <class Strategy, class Optimizer>
std::vector<Tensor> fitted(const typename Optimizer::Options& options, fulmen::TrainerOptions limits,
                           const fulmen::RunOptions& from = {}, const std::filesystem::path& save_to = {}) {
  fulmen::seed_everything(3);
  const fulmen::TensorLoader<Batch> data{{torch::randn({77, 6}), torch::randint(3, {77})},
                                         {.batch_size = 8, .shuffle = true}};
  Plain<Optimizer> model{options};
  fulmen::Trainer<fulmen::Cpu, Strategy> trainer{limits};
  auto run = trainer.start(model, from);
  run.fit(data);
  if (!save_to.empty()) run.save_checkpoint(save_to);
  if constexpr (std::is_same_v<Strategy, fulmen::Compiled>) CHECK(trainer.accelerator().strategy().stats().eager == 0);
  std::vector<Tensor> all = model.parameters();
  for (const Tensor& parameter : model.network->parameters()) all.push_back(parameter.grad());
  return all;
}

template <class Optimizer>
void require_same_updates(std::initializer_list<typename Optimizer::Options> variants,
                          const fulmen::TrainerOptions& limits = {.max_epochs = 3}) {
  for (const auto& options : variants) {
    CHECK(distance(fitted<fulmen::Compiled, Optimizer>(options, limits),
                   fitted<fulmen::SingleDevice, Optimizer>(options, limits)) < roundings);
  }
}

TEST_CASE("The update within a program is the optimizer's own", "[capture]") {
  const fulmen::detail::ScopedValue forced{fulmen::detail::graph::cpu::chosen_kernels(),
                                           GENERATE(from_range(fulmen::detail::graph::cpu::supported_kernels()))};
  require_same_updates<optim::SGD>({{.lr = 0.1},
                                    {.dampening = 0.3, .lr = 0.1, .momentum = 0.9, .weight_decay = 0.1},
                                    {.lr = 0.002, .maximize = true, .momentum = 0.5, .nesterov = true}});
  require_same_updates<optim::Adam>(
      {{.lr = 0.01, .weight_decay = 0.1}, {.amsgrad = true, .betas = {0.8, 0.7}, .maximize = true}});
  require_same_updates<optim::AdamW>({{.eps = 1e-3, .lr = 0.01, .weight_decay = 0.3}});
}

TEST_CASE("The update waits for clipping and accumulation", "[capture]") {
  require_same_updates<optim::SGD>({{.lr = 0.1}}, {.gradient_clip_val = 0.01, .max_epochs = 2});
  require_same_updates<optim::SGD>({{.lr = 0.1}}, {.accumulate_grad_batches = 3, .max_epochs = 2});
}

TEST_CASE("Compiled repeats and resumes to the bit, and its checkpoints suit other strategies", "[capture]") {
  using fulmen::Compiled;
  using fulmen::SingleDevice;
  const support::TempDir folder;
  const optim::AdamWOptions options{.lr = 0.01};
  const auto unbroken = fitted<Compiled, optim::AdamW>(options, {.max_steps = 35});
  CHECK(distance(fitted<Compiled, optim::AdamW>(options, {.max_steps = 35}), unbroken) == 0);
  fitted<Compiled, optim::AdamW>(options, {.max_steps = GENERATE(10, 13, 19)}, {}, folder / "part.ckpt");
  const fulmen::RunOptions from{.ckpt_path = folder / "part.ckpt"};
  CHECK(distance(fitted<Compiled, optim::AdamW>(options, {.max_steps = 35}, from), unbroken) == 0);
  CHECK(distance(fitted<SingleDevice, optim::AdamW>(options, {.max_steps = 35}, from), unbroken) < roundings);
}

TEST_CASE("explain tells what was fused, what was not, and why steps were eager", "[capture]") {
  Scripted model;
  classifier([](Scripted& self, const Tensor& z) {
    return self.batch_idx == 9 ? z * z.quantile(0.5) : z.relu().atan();
  })(model);
  const std::vector<Batch> batches = classified_rows(80);
  // [compiled]
  using namespace fulmen;
  Trainer<Cpu, Compiled> trainer{{.max_epochs = 3}};
  trainer.fit(model, batches);
  const CompiledStats& stats = trainer.accelerator().strategy().stats();
  const std::string explanation = trainer.accelerator().strategy().explain();
  // [/compiled]
  CHECK(std::tuple{stats.eager, stats.recorded, stats.replayed} == std::tuple{3, 1, 26});
  CHECK_THAT(explanation, ContainsSubstring("product  [8, 3] over 6            addmm + relu\n") &&
                              ContainsSubstring("LibTorch [8, 3] Float             atan\n") &&
                              ContainsSubstring("3 steps ran eagerly") && ContainsSubstring("quantile"));
}

}  // namespace

}  // namespace compiled_test
