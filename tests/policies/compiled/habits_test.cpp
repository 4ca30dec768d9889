// What ordinary code does, and a replay must follow: reading values, sampling, masks, sizes that vary, pointers.

#include "support/pch.hpp"

#include <cfenv>
#include <sstream>

#include "policies/compiled/scripted.hpp"
#include "support/temp_dir.hpp"

namespace habits_test {

namespace {

using namespace capture_tests;
using Catch::Matchers::ContainsSubstring;
using torch::autograd::AutogradContext;
using Z = const Tensor&;
using Tensors = std::vector<Tensor>;
namespace nn = torch::nn;
using nn::functional::cross_entropy;

/// Over some dozens of updates, roundings add up to far less than this. A stale step is off by 1e-3 or more.
constexpr double roundings = 2e-5;

Outcome require_close(const Experiment& experiment) {
  const Outcome eager = train(experiment, fulmen::SingleDevice{});
  Outcome compiled = train(experiment, fulmen::Compiled{});
  CAPTURE(compiled.warnings);
  CHECK(distance(compiled.state, eager.state) < roundings);
  CHECK(distance(compiled.seen.losses, eager.seen.losses) < roundings);
  return compiled;
}

/// Under both strategies no step is eager, and at most so many make a recording.
void require_followed(const Experiment& experiment, std::int64_t recordings) {
  for (const Outcome& outcome : {require_as_eager(experiment), require_close(experiment)}) {
    CAPTURE(outcome.warnings);
    CHECK(outcome.stats.eager == 0);
    CHECK(outcome.stats.recorded <= recordings);
  }
}

void require_followed(const std::function<Tensor(Z)>& change, std::int64_t recordings) {
  require_followed({classifier([&](Scripted&, Z z) { return change(z); }), classified_rows(320)}, recordings);
}

TEST_CASE("A step that reads values goes on being followed", "[capture]") {
  SECTION("item") {
    require_followed([](Z z) { return z / z.abs().max().item<double>(); }, 3);
  }
  SECTION("an if") {
    require_followed([](Z z) { return (z.mean() > 0).item<bool>() ? z.tanh() : z * 2; }, 2);
  }
  SECTION("comparisons of whole tensors") {
    require_followed([](Z z) { return z.allclose(z * 1) && !z.equal(-z) ? z : -z; }, 1);
  }
  SECTION("pointers") {
    require_followed(
        [](Z z) { return *z.exp()[1].data_ptr<float>() < 0 || z.accessor<float, 2>()[0][0] > 100 ? -z : z.sin(); }, 1);
  }
  SECTION("a count of places") {
    require_followed([](Z z) { return z * (z > 0).nonzero().size(0) / 12; }, 3);
  }
  SECTION("a write in place between two reads") {
    require_followed(
        [](Z z) {
          const Tensor own = z * 2;
          const bool is_finite = own.isfinite().all().item<bool>();
          own.narrow(1, 0, 2).add_(is_finite ? 1 : 0);
          return own.tanh() * (own.min().item<double>() > -100 ? 1 : 0);
        },
        1);
  }
}

TEST_CASE("A step prints what it prints eagerly", "[capture]") {
  std::vector<std::string> printed;
  const Script script = classifier([&](Scripted&, Z z) {
    std::ostringstream text;
    text << z.mean() << z.slice(0, 0, 2);
    printed.push_back(text.str());
    return z;
  });
  require_replayed({script, classified_rows(80)}, 9);
  CHECK(std::ranges::equal(std::span{printed}.first(10), std::span{printed}.last(10)));
}

TEST_CASE("Draws that depend on values are LibTorch's own", "[capture]") {
  SECTION("multinomial") {
    require_followed([](Z z) { return z + z.log_softmax(1).gather(1, z.softmax(1).multinomial(1)) * torch::rand({3}); },
                     1);
  }
  SECTION("bernoulli") {
    require_followed([](Z z) { return z * z.sigmoid().bernoulli(); }, 1);
  }
  SECTION("dropout as a GPU does it") {
    require_followed([](Z z) { return get<0>(at::native_dropout(z, 0.3, true)); }, 1);
  }
  SECTION("before something that makes the step eager") {
    const Script script = classifier([](Scripted& self, Z z) {
      const Tensor noisy = z * z.sigmoid().bernoulli() + torch::rand({3});
      return self.batch_idx % 2 == 0 ? noisy : noisy * noisy.quantile(0.5);
    });
    require_replayed({script, classified_rows(160)}, 9);
  }
}

TEST_CASE("Indexing by a mask is followed, however many places it picks", "[capture]") {
  const Script rows = [](Scripted& self) {
    self.step = [layer = self.add(nn::Linear(6, 3))](Z x, Z y) mutable {
      const Tensor z = layer(x);
      const Tensor chosen = z.select(1, 0) > z.select(1, 0).mean();
      return Output{{cross_entropy(z.index({chosen}), y.index({chosen})) + z.index({y != 1}).square().sum() * 0.01}};
    };
  };
  torch::manual_seed(1);
  Experiment experiment{rows, {}};
  for (int step = 0; step < 40; ++step)
    experiment.batches.emplace_back(torch::randn({200, 6}), torch::randint(3, {200}));
  require_followed(experiment, 5);
  require_followed([](Z z) { return z * z.masked_select(z > -1).square().mean(); }, 5);
  require_followed([](Z z) { return z * z.masked_select(z.sum(1, true) > -2).square().mean(); }, 5);
  require_followed([](Z z) { return z.index_put({z > 0}, z.index({z > 0}).square()); }, 5);
}

/// Batches of 20 to 120 rows, each of another size.
std::vector<Batch> ragged(const std::function<Tensor(std::int64_t rows)>& rows_of) {
  torch::manual_seed(1);
  std::vector<Batch> batches;
  for (std::int64_t step = 0; step < 40; ++step) {
    const std::int64_t rows = 20 + (step * 37 % 101);
    batches.emplace_back(rows_of(rows), torch::randint(3, {rows}));
  }
  return batches;
}

Script layers(const std::function<nn::Sequential()>& make) {
  return [=](Scripted& self) {
    self.step = [network = self.add(make())](Z x, Z y) mutable {
      return Output{{cross_entropy(network->forward(x), y)}};
    };
  };
}

TEST_CASE("Batches of any size share one recording", "[capture]") {
  SECTION("a perceptron") {
    const auto make = [] {
      return nn::Sequential{nn::Linear{6, 16}, nn::LayerNorm{nn::LayerNormOptions{{16}}}, nn::GELU{}, nn::Dropout{0.2},
                            nn::Linear{16, 3}};
    };
    require_followed({layers(make), ragged([](std::int64_t rows) { return torch::randn({rows, 6}); })}, 2);
  }
  SECTION("images") {
    const auto make = [] {
      return nn::Sequential{nn::Conv2d{nn::Conv2dOptions{1, 4, 3}.bias(false)},
                            nn::BatchNorm2d{4},
                            nn::Tanh{},
                            nn::AvgPool2d{2},
                            nn::Flatten{},
                            nn::Linear{36, 3}};
    };
    require_followed({layers(make), ragged([](std::int64_t rows) { return torch::randn({rows, 1, 8, 8}); })}, 2);
  }
  SECTION("code that computes with the size") {
    const Script script = classifier([](Scripted&, Z z) {
      const std::int64_t rows = z.size(0);
      const Tensor later = torch::cat({z.narrow(0, 1, rows - 1), torch::zeros({1, 3})});
      return (z + later).view({rows * 3}).view({rows, 3}) +
             torch::arange(rows).unsqueeze(1) / static_cast<double>(rows);
    });
    require_followed({script, ragged([](std::int64_t rows) { return torch::randn({rows, 6}); })}, 3);
  }
  SECTION("rows and tokens at once, with causal attention") {
    const Script script = [](Scripted& self) {
      self.step = [table = self.add(nn::Embedding{11, 8}), mix = self.add(nn::Linear{8, 8}),
                   head = self.add(nn::Linear{8, 3})](Z x, Z y) mutable {
        const Tensor heads = mix(table(x)).view({x.size(0), x.size(1), 2, 4}).transpose(1, 2);
        const Tensor mixed =
            torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, true).transpose(1, 2).flatten(2);
        return Output{{cross_entropy(head(mixed.mean(1)), y)}};
      };
    };
    require_followed({script, ragged([](std::int64_t rows) { return torch::randint(11, {rows, 9 + (rows % 11)}); })},
                     3);
  }
}

TEST_CASE("A run resumes to the bit, whichever sizes it has met", "[capture]") {
  const support::TempDir folder;
  const Script script =
      classifier([](Scripted&, Z z) { return z.softmax(0) / z.std().item<double>() + z.index({z > 0}).mean(); });
  const std::vector<Batch> batches = ragged([](std::int64_t rows) { return torch::randn({rows, 6}); });
  const auto weights_after = [&](std::span<const Batch> some, const fulmen::RunOptions& from) {
    fulmen::seed_everything(7);
    Scripted model;
    script(model);
    fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> trainer;
    auto run = trainer.start(model, from);
    for (const Batch& batch : some) run.step(batch);
    run.save_checkpoint(folder / "last.ckpt");
    CHECK(trainer.accelerator().strategy().stats().eager == 0);
    return model.parameters();
  };
  const Tensors unbroken = weights_after(batches, {});
  weights_after(std::span{batches}.first(17), {});
  CHECK(distance(weights_after(std::span{batches}.subspan(17), {.ckpt_path = folder / "last.ckpt"}), unbroken) == 0);
}

TEST_CASE("A size that decides something is not taken for granted", "[capture]") {
  const auto check = [](const std::function<Tensor(Z)>& change, std::int64_t recordings) {
    require_followed({classifier([&](Scripted&, Z z) { return change(z); }),
                      ragged([](std::int64_t rows) { return torch::randn({rows, 6}); })},
                     recordings);
  };
  SECTION("the bound of a slice") {
    check([](Z z) { return z + z.slice(0, 0, 110).sum(0) * 0.01; }, 4);
  }
  SECTION("the number of parts") {
    check([](Z z) { return z + z.split(50).back().mean(0); }, 8);
  }
  SECTION("sizes that stop agreeing") {
    const auto sum = fulmen::compile([](Z a, Z b) { return a + b; });
    for (const std::int64_t rows : {3, 4, 5})
      CHECK(sum(torch::ones({rows}), torch::ones({rows})).equal(torch::full({rows}, 2.0)));
    CHECK_THROWS_WITH(sum(torch::ones({9}), torch::ones({4})), ContainsSubstring("must match"));
    CHECK(sum(torch::ones({9}), torch::ones({1})).equal(torch::full({9}, 2.0)));
  }
}

TEST_CASE("Forces on molecules of any size come from one recording", "[compile]") {
  torch::manual_seed(1);
  nn::Linear filter{8, 16};
  nn::Linear head{16, 1};
  const auto forces = [&](Z given, Z from, Z to) {
    const torch::AutoGradMode gradients{true};
    const Tensor positions = given.clone().requires_grad_();
    const Tensor distances = (positions.index({from}) - positions.index({to}) + 0.1).norm(2, 1, true);
    const Tensor messages = torch::silu(filter(torch::sin(distances * torch::arange(1, 9)) / distances));
    const Tensor energy = head(torch::zeros({given.size(0), 16}).index_add(0, to, messages).tanh()).sum();
    return -torch::autograd::grad({energy}, {positions})[0];
  };
  const auto compiled = fulmen::compile(forces);
  for (std::int64_t call = 0; call < 300; ++call) {
    const std::int64_t atoms = 17 + (call * 7 % 23);
    const std::int64_t pairs = 101 + (call * 37 % 199);
    const Tensors molecule{torch::randn({atoms, 3}), torch::randint(atoms, {pairs}), torch::randint(atoms, {pairs})};
    CHECK(compiled(molecule[0], molecule[1], molecule[2])
              .allclose(forces(molecule[0], molecule[1], molecule[2]), 1e-4, 1e-4));
  }
  INFO(compiled.explain());
  CHECK(std::tuple{compiled.stats().eager, compiled.stats().recorded} == std::tuple{0, 2});
}

/// Its backward depends on a tensor that it saves, on its result, and on a number of the host's.
struct Squashed : torch::autograd::Function<Squashed> {
  static inline double gain = 1;
  static inline int backward_calls = 0;
  static inline std::function<void(Z gradient)> on_backward;

  static Tensor forward(AutogradContext* context, Z x, Z scale) {
    const Tensor result = (x * scale).tanh();
    context->save_for_backward({x, scale, result});
    return result;
  }
  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    ++backward_calls;
    if (on_backward) on_backward(gradients[0]);
    const Tensors saved = context->get_saved_variables();
    const Tensor inner = gradients[0].clamp(-0.02, 0.02) * (1 - saved[2].square()) * gain;
    return {inner * saved[1], (inner * saved[0]).sum(0)};
  }
};

struct Reversed : torch::autograd::Function<Reversed> {
  static Tensor forward(AutogradContext* /*context*/, Z x) { return x.view_as(x); }
  static Tensors backward(AutogradContext* /*context*/, const Tensors& gradients) { return {gradients[0] * -0.3}; }
};

TEST_CASE("A custom autograd function is followed, and its backward runs in every step", "[capture]") {
  std::function<Tensor(Scripted&, Z)> then = [](Scripted&, Z z) { return z; };
  const Script script = [&](Scripted& outer) {
    Squashed::backward_calls = 0;
    classifier([&, scale = outer.register_parameter("scale", torch::ones({3}))](Scripted& self, Z z) {
      Squashed::gain = 1.1 + (0.01 * static_cast<double>(self.batch_idx));
      return then(self, z + Squashed::apply(Reversed::apply(z), scale));
    })(outer);
  };
  Experiment experiment{script, classified_rows(160), {.accumulate_grad_batches = 2, .max_epochs = 1}};
  const auto reset = c10::make_scope_exit([] { Squashed::on_backward = nullptr; });
  SECTION("plainly") {
    CHECK(require_close(experiment).stats.replayed == 18);
    CHECK(Squashed::backward_calls == 20);
  }
  SECTION("on batches of any size") {
    experiment.batches = ragged([](std::int64_t rows) { return torch::randn({rows, 6}); });
    CHECK(require_close(experiment).stats.replayed == 37);
  }
  SECTION("in a step that turns eager after it") {
    then = [](Scripted& self, Z z) {
      z.relu_();
      return self.batch_idx % 2 == 0 ? z : z * z.quantile(0.9);
    };
    CHECK(require_close(experiment).stats.eager == 10);
    CHECK(Squashed::backward_calls == 20);
  }
  SECTION("with a backward that keeps its gradient") {
    Tensors kept;
    Squashed::on_backward = [&](Z gradient) { kept.push_back(gradient * 1); };
    CHECK_THAT(require_close(experiment).stats.fallback.value_or(""), ContainsSubstring("keeps a gradient"));
    REQUIRE(kept.size() == 40);
    CHECK(distance({kept.begin(), kept.begin() + 20}, {kept.begin() + 20, kept.end()}) < roundings);
  }
  SECTION("with a backward that reads its gradient") {
    Tensors read;
    Squashed::on_backward = [&](Z gradient) { read.push_back(torch::tensor(gradient.sum().item<double>())); };
    CHECK_THAT(require_close(experiment).stats.fallback.value_or(""), ContainsSubstring("cannot be followed"));
    REQUIRE(read.size() == 40);
    CHECK(distance({read.begin(), read.begin() + 20}, {read.begin() + 20, read.end()}) < roundings);
  }
}

/// Its backward asks whether the second output has a gradient.
struct Forked : torch::autograd::Function<Forked> {
  static Tensors forward(AutogradContext* context, Z x) {
    context->set_materialize_grads(false);
    return {x * 2, x * 3};
  }
  static Tensors backward(AutogradContext* /*context*/, const Tensors& gradients) {
    return {gradients[1].defined() ? gradients[1] * 3 : gradients[0] * 2};
  }
};

TEST_CASE("A custom function's backward runs only when and as autograd would run it", "[capture]") {
  const auto check = [](const std::function<Tensor(Z)>& change) {
    require_close({classifier([&](Scripted&, Z z) { return change(z); }), classified_rows(80)});
  };
  check([](Z z) { return Forked::apply(z)[0]; });
  Squashed::backward_calls = 0;
  check([](Z z) { return z + Squashed::apply(z, torch::ones({3})).detach(); });
  CHECK(Squashed::backward_calls == 0);
  const auto reset = c10::make_scope_exit([] { Squashed::on_backward = nullptr; });
  Squashed::on_backward = [](Z gradient) { static_cast<void>(torch::randn_like(gradient)); };
  check([](Z z) { return Squashed::apply(z, torch::ones({3}).requires_grad_()) + torch::rand({3}); });
}

TEST_CASE("An alias is followed, also within one of LibTorch's operations", "[capture]") {
  require_followed([](Z z) { return z.index({"..."}) + z.alias() * at::lift_fresh(torch::ones({3})); }, 1);
}

TEST_CASE("An operation keeps the default type that it was called with", "[capture]") {
  const auto change = [](Z z) {
    torch::set_default_dtype(caffe2::TypeMeta::Make<double>());
    const Tensor third = z.argmax(1, true) / 3;
    torch::set_default_dtype(caffe2::TypeMeta::Make<float>());
    return z * third.atan().to(torch::kFloat);
  };
  require_followed(change, 1);
}

TEST_CASE("Writes and reads through pointers give what they give eagerly", "[capture]") {
  const std::int64_t rows = GENERATE(8, 30'000);
  CAPTURE(rows);
  const auto with_buffer = [&](const std::function<Tensor(Z buffer, Z z)>& use) -> Experiment {
    const Script script = [=](Scripted& self) {
      classifier([=, buffer = self.register_buffer("buffer", torch::rand({rows, 3}))](Scripted&, Z z) {
        return use(buffer, z);
      })(self);
    };
    return {script, classified_rows(160)};
  };
  SECTION("a write to a tensor that has been copied") {
    require_followed(with_buffer([](Z buffer, Z z) {
                       const Tensor clean = buffer.clone();
                       buffer.accessor<float, 2>()[0][0] += 0.5F;
                       return z * clean.slice(0, 0, 8) + buffer.clone().slice(0, 0, 8);
                     }),
                     1);
  }
  SECTION("a write through a pointer from before the step") {
    const Script script = [=](Scripted& self) {
      const Tensor buffer = self.register_buffer("buffer", torch::rand({rows, 3}));
      classifier([=, first = buffer.data_ptr<float>()](Scripted&, Z z) {
        const Tensor clean = buffer.clone();
        *first += 0.5F;
        return z * clean.slice(0, 0, 8);
      })(self);
    };
    require_followed({script, classified_rows(160)}, 1);
  }
  SECTION("a write that comes in one step only") {
    const Script script = [=](Scripted& outer) {
      classifier([buffer = outer.register_buffer("buffer", torch::rand({rows, 3}))](Scripted& self, Z z) {
        const Tensor clean = buffer.clone();
        if (self.batch_idx == 9) buffer.accessor<float, 2>()[0][0] = 3;
        return z * clean.slice(0, 0, 8);
      })(outer);
    };
    require_followed({script, classified_rows(160)}, 1);
  }
  SECTION("a read after an operation has written") {
    require_followed(with_buffer([](Z buffer, Z z) {
                       buffer.add_(z.detach().mean(0));
                       return z * (1 + (*buffer.const_data_ptr<float>() * 0.1));
                     }),
                     3);
  }
  SECTION("a change through data() to what backward needs") {
    require_followed(with_buffer([](Z buffer, Z z) {
                       const Tensor product = z * buffer.slice(0, 0, 8);
                       buffer.data().mul_(0.9).add_(0.1);
                       return product;
                     }),
                     1);
  }
}

TEST_CASE("A step sees its own batch and its norm's statistics as it does eagerly", "[capture]") {
  const Script script = [](Scripted& self) {
    self.step = [layer = self.add(nn::Linear{nn::LinearOptions{6, 3}.bias(false)}),
                 norm = self.add(nn::BatchNorm1d{3})](Z x, Z y) mutable {
      const Tensor clean = x.clone();
      const float before = std::exchange(x.accessor<float, 2>()[0][0], 9.0F);
      const Tensor z = norm(layer(clean + x * 0.1));
      x.accessor<float, 2>()[0][0] = before;
      return Output{{cross_entropy(z * *norm->running_var.const_data_ptr<float>(), y)}};
    };
  };
  require_followed({script, classified_rows(160)}, 3);
}

TEST_CASE("A change to one of LibTorch's switches makes a new recording at once", "[capture]") {
  const auto restore = c10::make_scope_exit([] { at::globalContext().setSDPUseFlash(true); });
  const Script script =
      classifier([](Scripted&, Z z) {
        const Tensor heads = z.view({1, 1, 8, 3});
        return torch::scaled_dot_product_attention(heads, heads, heads).view({8, 3});
      }) +
      [](Scripted& self) {
        self.before_batch = [](std::int64_t batches) { at::globalContext().setSDPUseFlash(batches < 10); };
      };
  const Experiment experiment{script, classified_rows(160)};
  CHECK(require_replayed(experiment, 18).recorded == 2);
  CHECK(require_close(experiment).stats.recorded == 2);
}

TEST_CASE("The host's floating-point traps and flags are as they were", "[compile]") {
  torch::manual_seed(1);
  nn::Linear layer{5, 3};
  const auto function = fulmen::compile([&](Z x) { return layer(x).log_softmax(1).sigmoid().log(); });
  const Tensor x = torch::randn({7, 5});
  const Tensor expected = function(x);
  std::fenv_t before;
  std::feholdexcept(&before);
  const int traps = feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW) == 0 ? fegetexcept() : 0;
  const Tensor got = function(x);
  const std::pair after{fegetexcept(), std::fetestexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW)};
  std::fesetenv(&before);
  CHECK(after == std::pair{traps, 0});
  CHECK(got.equal(expected));
}

}  // namespace

}  // namespace habits_test
