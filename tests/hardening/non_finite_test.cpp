// By default, NaN and infinity ruin neither the model nor a file.

#include "support/pch.hpp"

#include "learner.hpp"
#include "support/files.hpp"
#include "support/one_weight.hpp"
#include "support/temp_dir.hpp"

namespace non_finite_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using namespace hardening;
using Catch::Matchers::ContainsSubstring;

struct Fixture : Setup {
  support::TempDir dir;
  support::Warnings warnings;
};

/// Its own loss is finite, and its gradient is NaN.
torch::Tensor kink(const torch::Tensor& weight) { return weight.sub(weight.detach()).abs().sqrt().sum(); }

TEST_CASE("A number that is not finite is found in any type and at any place", "[hardening]") {
  const auto type = GENERATE(torch::kFloat, torch::kDouble, torch::kHalf, torch::kBFloat16, torch::kComplexFloat);
  const double bad = GENERATE(NAN, HUGE_VAL, -HUGE_VAL);
  for (const std::int64_t size : {1, 7, 33, 70, 1'100'001}) {
    CHECK(fulmen::detail::is_finite(torch::full(size, type == torch::kHalf ? -65504 : -3e38, type)));
    for (const std::int64_t place : {std::int64_t{0}, size / 2, size - 1}) {
      const torch::Tensor numbers = torch::ones(size, type);
      numbers[place] = bad;
      CHECK_FALSE(fulmen::detail::is_finite(numbers));
      CHECK(fulmen::detail::is_finite(numbers.slice(0, place + 1)));
      CHECK(fulmen::detail::is_finite(numbers.slice(0, 0, size, 2)) == (place % 2 == 1));
    }
  }
}

TEST_CASE_METHOD(Fixture, "A batch with one bad row is as if it had not been there", "[hardening]") {
  support::Batches batches = support::batches(std::vector<std::int64_t>(6, 4));
  const auto bad = batches.begin() + GENERATE(0, 3);
  std::get<0>(*bad)[1][2] = GENERATE(NAN, HUGE_VAL);
  Learner compiled;
  Trainer<Cpu, Compiled>{{.max_epochs = 2}}.fit(compiled, batches);
  CHECK(trainer({.max_epochs = 2}).fit(model, batches, held_out).global_step == 12);
  CHECK_THAT(support::warnings(),
             ContainsSubstring("so that update is dropped") && ContainsSubstring("2 of 12 updates"));

  batches.erase(bad);
  Learner plain;
  torch::optim::SGD optimizer{plain.parameters(), torch::optim::SGDOptions{0.01}.momentum(0.5)};
  for (int step = 0; step < 10; ++step) {
    const auto& [inputs, targets] = batches[step % 5];
    optimizer.zero_grad();
    torch::mse_loss(plain.last(plain.norm(plain.first(inputs))), targets.cos()).backward();
    optimizer.step();
  }
  CHECK(flat(model).allclose(flat(plain), 0, 1e-5));
  CHECK(flat(compiled).allclose(flat(plain), 0, 1e-5));
}

struct Kinked : Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros(1));

  /// The gradient is 1, or NaN for an offset of 0.
  torch::Tensor training_step(const torch::Tensor& offset) {
    return ((weight - weight.detach()) + offset).square().sqrt().sum();
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 1}}; }
};

TEST_CASE_METHOD(Fixture, "A NaN gradient of a finite loss is dropped, also from a replayed step", "[hardening]") {
  std::vector<torch::Tensor> offsets(30, torch::ones(1));
  offsets[20] = torch::zeros(1);
  Kinked kinked;
  Trainer<Cpu, Compiled> compiled{{.max_epochs = 1}};
  compiled.fit(kinked, offsets);
  CHECK(compiled.accelerator().strategy().stats().replayed > 20);
  CHECK(kinked.weight.item<double>() == -29);
  CHECK_THAT(support::warnings(), ContainsSubstring("gradients are not finite at step 20"));
}

TEST_CASE_METHOD(Fixture, "The 20th dropped update in a row is an error", "[hardening]") {
  const int bad_steps = GENERATE(19, 20);
  model.in_step = [&](const torch::Tensor& loss) {
    return model.steps_begun % 25 < 25 - bad_steps ? loss : loss + kink(model.last->bias);
  };
  const std::string error = support::message_of([&] { fit({.max_steps = 50}); });
  CHECK_THAT(error, ContainsSubstring(bad_steps == 19 ? "nothing was thrown" : "by step 24, 20 updates in a row"));
  CHECK(fit({.max_steps = 50, .on_non_finite = NonFinite::skip}).global_step == 50);
  CHECK(flat(model).isfinite().all().item<bool>());
  fit({.lightning_compatible = true, .max_steps = 25});
  CHECK(model.last->bias.isnan().item<bool>());
}

TEST_CASE_METHOD(Fixture, "A loss scaler may overflow often, but not for ever", "[hardening]") {
  Kinked kinked;
  Trainer<Cpu, SingleDevice, Fp16Mixed> scaled{{.max_epochs = 1}, {}, {}, Fp16Mixed{{.init_scale = 0x1p127}}};
  scaled.fit(kinked, std::vector<torch::Tensor>(60, torch::full(1, 0x1p-40)));
  CHECK(kinked.weight.item<double>() == -21);  // the scale of 2^127 is divided by 2^-39, and must come down to 2^88
  CHECK(support::warnings().empty());
  CHECK_THROWS_WITH(scaled.fit(kinked, std::vector<torch::Tensor>(200, torch::zeros(1))),
                    ContainsSubstring("in a row"));
}

/// It subtracts a running mean, which it keeps in a buffer or in a frozen parameter.
struct Centering : Module {
  explicit Centering(bool in_parameter)
      : center{in_parameter ? register_parameter("center", torch::zeros(1), false)
                            : register_buffer("center", torch::zeros(1))} {}

  torch::Tensor center;
  torch::Tensor weight = register_parameter("weight", torch::ones(1));

  torch::Tensor training_step(const torch::Tensor& x) { return (weight * (x - center.lerp_(x, 0.1))).square().sum(); }
  auto configure_optimizers() { return optim::Adam{parameters(), {.lr = 0.01}}; }
};

TEST_CASE_METHOD(Fixture, "One bad number spoils neither a running mean nor Adam's state", "[hardening]") {
  const bool in_parameter = GENERATE(false, true);
  const double bad = GENERATE(NAN, -HUGE_VAL, 1e12);
  CAPTURE(in_parameter, bad);
  std::vector<torch::Tensor> batches(9, torch::ones(1));
  Centering sound{in_parameter};
  Trainer<>{{.max_epochs = 1}}.fit(sound, batches);
  batches.insert(batches.begin() + 3, torch::full(1, bad));
  const auto check = [&](auto trainer) {
    Centering model{in_parameter};
    auto run = trainer.start(model);
    for (const torch::Tensor& batch : batches) {
      run.step(batch);
      if (batch.item<double>() > 1e11)
        model.center.fill_(1 - std::pow(0.9, 3));  // a finite mean is the module's own affair
    }
    CHECK(model.weight.allclose(sound.weight, 0, 1e-6));
  };
  check(Trainer<>{});
  check(Trainer<Cpu, Compiled>{});
}

struct Searching : Module {
  torch::Tensor weight = register_parameter("weight", torch::ones(1));

  torch::Tensor training_step(double slope) { return (weight * slope - weight.sqrt()).sum(); }
  auto configure_optimizers() { return optim::LBFGS{parameters(), {.lr = 2, .max_iter = 3}}; }
};

TEST_CASE_METHOD(Fixture, "A search that runs into NaN goes back to where it began", "[hardening]") {
  Searching searching;
  Trainer<>{{.max_epochs = 1}}.fit(searching, std::vector{10.0});  // its first move is to -1
  CHECK(searching.weight.item<double>() == 1);
  CHECK_THAT(support::warnings(), ContainsSubstring("that update is dropped"));
}

TEST_CASE_METHOD(Fixture, "A buffer that overflows in a sound step holds nothing else back", "[hardening]") {
  Setup sound;
  sound.fit({.max_steps = 30});
  const std::int64_t size = GENERATE(1, 100'000);
  model.unused.set_data(torch::ones(size));
  model.in_step = [&](const torch::Tensor& loss) { return model.unused.mul_(512), loss; };
  fit({.max_steps = 30});
  CHECK(model.unused.eq(0x1p126).all().item<bool>());
  CHECK(model.norm->running_var.equal(sound.model.norm->running_var));
  CHECK_THAT(support::warnings(), ContainsSubstring("a buffer became NaN or infinite at step 14"));
}

TEST_CASE_METHOD(Fixture, "With a buffer that is not finite, sound steps are saved and the earlier files stay",
                 "[hardening]") {
  model.in_step = [&](const torch::Tensor& loss) { return model.unused.mul_(512), loss; };
  save({.dirpath = dir.path(), .every_n_train_steps = 10, .filename = "{step}", .save_last = true});
  fit({.max_steps = 100, .on_non_finite = NonFinite::warn});
  CHECK(support::names_in(dir.path()) ==
        std::set<std::string>{"last.ckpt", "last.ckpt.1", "step=10.ckpt", "step=100.ckpt"});
  CHECK(read_checkpoint(latest_checkpoint(dir.path()).value()).at("global_step").as<int>() == 100);
  CHECK(read_weights(dir / "last.ckpt.1")["unused"].item<double>() == 0x1p90);
}

TEST_CASE_METHOD(Fixture, "save_weights refuses ruined weights, and takes masks", "[hardening]") {
  const fs::path file = dir / GENERATE("w.safetensors", "w.pt");
  model.unused.fill_(GENERATE(HUGE_VAL, -HUGE_VAL));
  save_weights(model, file);
  const std::string good = support::read_bytes(file);
  model.norm->running_var.fill_(HUGE_VAL);
  CHECK_THROWS_WITH(save_weights(model, file), ContainsSubstring("'norm.running_var' is not finite"));
  model.norm->running_var.fill_(1);
  model.last->bias.detach().fill_(HUGE_VAL);
  CHECK_THROWS_WITH(save_weights(model, file), ContainsSubstring("'last.bias' is not finite"));
  model.last->bias.detach().fill_(NAN);
  CHECK_THROWS_AS(save_weights(state_dict(model), file), IoError);
  CHECK(support::read_bytes(file) == good);
  save_weights(model, file, {.allow_non_finite = true});
  CHECK(read_weights(file)["last.bias"].isnan().item<bool>());
}

}  // namespace

}  // namespace non_finite_test
