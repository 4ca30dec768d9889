// What a run counts, and what comes back when it is resumed.

#include "support/pch.hpp"

#include <thread>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/one_weight.hpp"
#include "support/temp_dir.hpp"

namespace resumed_runs_test {

namespace {

namespace fs = std::filesystem;
using support::identical;
using support::read_bytes;
using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using support::Bench;

struct Fixture : Bench {
  support::TempDir dir;
  support::Warnings warnings;
};

TEST_CASE_METHOD(Fixture, "A group that a hook added comes back", "[hardening]") {
  const auto job = [&](int epochs) {
    Bench bench;
    bench.data = {1};
    bench.save({.dirpath = dir.path()});
    bench.meddler.starting_epoch = [&](RunContext& run, optim::SGD& optimizer) {
      if (run.current_epoch() == 1) optimizer.add_param_group({{bench.model.second}, {.lr = 0.1}});
    };
    bench.fit({.max_epochs = epochs}, latest_checkpoint(dir.path()));
    return std::pair{bench.model.weight.item<double>(), bench.model.second.item<double>()};
  };
  job(2);
  job(3);
  const auto [first, second] = job(5);
  CHECK_THAT(first, WithinAbs(-0.5, 1e-6));
  CHECK_THAT(second, WithinAbs(-0.4, 1e-6));
  CHECK(support::warnings().empty());
}

struct Growing : Module {
  torch::Tensor first = register_parameter("first", torch::zeros({}));
  torch::Tensor second = register_parameter("second", torch::zeros({}));

  [[nodiscard]] torch::Tensor training_step(double gradient) const { return (first + second) * gradient; }
  [[nodiscard]] auto configure_optimizers() const {
    return torch::optim::SGD{std::vector{first}, torch::optim::SGDOptions{0.1}.momentum(0.5)};
  }
};

/// Gives LibTorch's optimizer the second weight each time that training starts.
struct Grower {
  bool in_own_group = false;

  void on_train_start(auto& run, const Growing& module) const {
    torch::optim::SGD& optimizer = run.optimizers().get();
    if (in_own_group) {
      optimizer.add_param_group(std::vector{module.second});
    } else {
      optimizer.param_groups()[0].params().push_back(module.second);
    }
  }
};

TEST_CASE_METHOD(Fixture, "What a start hook gives LibTorch's optimizer is there once after a resume", "[hardening]") {
  const bool in_own_group = GENERATE(false, true);
  const auto job = [&](int epochs) {
    Growing growing;
    Trainer<>{{.max_epochs = epochs}}
        .with(Grower{in_own_group}, ModelCheckpoint{{.dirpath = dir.path()}})
        .fit(growing, std::vector{1.0}, {.ckpt_path = latest_checkpoint(dir.path())});
    return growing.second.item<double>();
  };
  job(1);
  job(2);
  CHECK_THAT(job(3), WithinAbs(-0.1 * (1 + 1.5 + 1.75), 1e-6));
}

TEST_CASE_METHOD(Fixture, "What training froze or reshaped comes back, and what the code changes takes effect",
                 "[hardening]") {
  save({.dirpath = dir.path()});
  model.starting = [&] { model.weight.requires_grad_(false); };
  model.ending_epoch = [&] {
    model.weight.requires_grad_(true);
    model.seen.set_data(torch::ones({3}, torch::kDouble));
  };
  fit({.max_epochs = 1});

  Bench resumed;
  resumed.model.starting = [&] { resumed.model.weight.requires_grad_(false); };
  resumed.model.second.requires_grad_(false);
  resumed.fit({.max_epochs = 2}, latest_checkpoint(dir.path()));
  CHECK_THAT(resumed.model.weight.item<double>(), WithinAbs(-0.4, 1e-6));
  CHECK_FALSE(resumed.model.second.requires_grad());
  CHECK(identical(resumed.model.seen, torch::full({3}, 5.0, torch::kDouble)));
}

TEST_CASE_METHOD(Fixture, "A stop inside an epoch leaves no trace of its closing hooks in the resumed run",
                 "[hardening]") {
  model.ending_epoch = [&] { model.weight.detach().mul_(2); };
  save({.dirpath = dir.path(), .save_last = true});
  fit({.max_steps = 2});
  CHECK_THAT(read_weights(dir / "last.ckpt")["weight"].item<double>(), WithinAbs(-0.4, 1e-6));
  fit({.max_epochs = 1}, dir / "last.ckpt");
  CHECK_THAT(model.weight.item<double>(), WithinAbs(-0.8, 1e-6));
  CHECK(model.epochs_ended == 1);
}

TEST_CASE_METHOD(Fixture, "A resume names what the code has changed, and records what is in force", "[hardening]") {
  model.save_hyperparameters({{"lr", 0.1}, {"dropout", 0.5}});
  save({.dirpath = dir.path(), .every_n_train_steps = 2});
  fit({.max_steps = 2});

  Bench resumed;
  resumed.model.lr = 0.01;
  resumed.model.save_hyperparameters({{"lr", 0.01}, {"dropout", 0.25}});
  resumed.data.push_back(1);
  resumed.log_to(dir.path());
  resumed.fit({.max_steps = 3}, latest_checkpoint(dir.path()));
  CHECK(resumed.meddler.rates == std::vector{0.01});
  CHECK(read_bytes(dir / "version_0/hparams.yaml") == "\"lr\": 0.01\n\"dropout\": 0.25\n");
  for (const char* said : {"'lr' is 0.1 in the checkpoint and 0.01", "'dropout' is 0.5 in the checkpoint and 0.25",
                           "after batch 2 of 4, but the epoch now has 5"}) {
    CHECK_THAT(support::warnings(), ContainsSubstring(said));
  }
}

TEST_CASE_METHOD(Fixture, "A load that fails changes nothing", "[hardening]") {
  save({.dirpath = dir.path()});
  fit({.max_epochs = 1});
  State checkpoint = read_checkpoint(saver.value().best_model_path());
  checkpoint["lr_schedulers"] = State::List(1, State::Dict{});
  write_checkpoint(dir / "bad.ckpt", checkpoint);

  Bench fresh;
  fresh.meddler.batches = 77;
  CHECK_THROWS_AS(fresh.fit({}, dir / "bad.ckpt"), IoError);
  CHECK(fresh.meddler.batches == 77);
  CHECK(fresh.model.epochs_ended == 0);
  CHECK(fresh.model.weight.item<double>() == 0);
}

/// The rates of steps 4 to 7, after a first job that ended at step 4.
template <class Schedule>
std::vector<double> lengthened(const Schedule& before, const Schedule& after, bool has_length) {
  const torch::Tensor weight = torch::zeros({1}, torch::requires_grad());
  optim::Scheduled first{optim::SGD{std::vector{weight}, {.lr = 1}}, before};
  for (int step = 0; step < 4; ++step) first.advance();
  optim::Scheduled second{optim::SGD{std::vector{weight}, {.lr = 1}}, after};
  second.start();
  second.optimizer.load_state_dict(first.optimizer.state_dict());
  State state = first.state_dict();
  if (!has_length) state["length"] = State{};
  second.load_state_dict(state);
  std::vector<double> rates;
  for (; rates.size() < 4; second.advance()) rates.push_back(optim::learning_rates(second.optimizer).at(0));
  return rates;
}

TEST_CASE_METHOD(Fixture, "A schedule that had ended goes on along its new length", "[hardening]") {
  using namespace optim;
  const bool has_length = GENERATE(true, false);  // format 1 lacks it
  const std::array rates{lengthened(CosineAnnealingLR{{.t_max = 4}}, CosineAnnealingLR{{.t_max = 8}}, has_length),
                         lengthened(WarmupCosineLR{{.total_steps = 4}}, WarmupCosineLR{{.total_steps = 8}}, has_length),
                         lengthened(LinearLR{{.end_factor = 0, .start_factor = 1, .total_iters = 4}},
                                    LinearLR{{.end_factor = 0, .start_factor = 1, .total_iters = 8}}, has_length)};
  for (std::size_t step = 4; step < 8; ++step) {
    const double progress = static_cast<double>(step) / 8;
    for (const std::size_t cosine : {0, 1}) {
      CHECK_THAT(rates.at(cosine).at(step - 4), WithinAbs((1 + std::cos(std::numbers::pi * progress)) / 2, 1e-12));
    }
    CHECK_THAT(rates[2].at(step - 4), WithinAbs(1 - progress, 1e-12));
  }
  CHECK(support::Warnings::messages().size() == 3);
  CHECK_THAT(support::warnings(), ContainsSubstring("had 4 steps when it was saved, and now has 8"));

  lengthened(WarmupCosineLR{{.total_steps = 4}}, WarmupCosineLR{{.total_steps = 4}}, has_length);
  CHECK_THAT(support::warnings(), ContainsSubstring("ended at step 4, so training goes on at rate 0"));
}

TEST_CASE_METHOD(Fixture, "A fast_dev_run from a checkpoint runs its batches on those weights", "[hardening]") {
  save({.dirpath = dir.path()});
  fit({.max_epochs = 3});
  Bench trial;
  const FitResult result = trial.fit({.fast_dev_run = 2}, latest_checkpoint(dir.path()));
  CHECK(result.global_step == 2);
  CHECK_THAT(result.metrics.at("val_loss"), WithinAbs(-0.1 * (12 + 2), 1e-6));
}

TEST_CASE_METHOD(Fixture, "A schedule in a loop of one's own asks for a first validation", "[hardening]") {
  model.schedule = {.interval = Interval::step, .monitor = "val_loss"};
  auto own = trainer({});
  auto run = own.start(model);
  SECTION("without it") { CHECK_THROWS_WITH(run.step(1.0), ContainsSubstring("call run.validate first")); }
  SECTION("with it") {
    run.validate(held_out);
    run.step(1.0);
    CHECK(meddler.rates == std::vector{0.1});
  }
}

TEST_CASE_METHOD(Fixture, "A plateau below 0 lowers the rate, except as in Lightning", "[hardening]") {
  const bool as_lightning = GENERATE(false, true);
  data = {1};
  model.score = [] { return -1; };
  model.plateau = {.factor = 0.5, .patience = 2};
  model.schedule.frequency = 1;
  fit({.lightning_compatible = as_lightning, .max_epochs = 5});
  CHECK(meddler.rates == std::vector{0.1, 0.1, 0.1, 0.1, as_lightning ? 0.1 : 0.05});
}

TEST_CASE_METHOD(Fixture, "A score counts once, and none is missed before the first validation", "[hardening]") {
  data = {1};
  model.plateau = {.factor = 0.5, .patience = 2};
  model.schedule = {
      .interval = GENERATE(Interval::epoch, Interval::step), .monitor = "val_loss", .strict = GENERATE(true, false)};
  early_stopping.emplace(EarlyStoppingOptions{.check_on_train_epoch_end = true, .monitor = "val_loss", .patience = 2});
  fit({.check_val_every_n_epoch = 5, .max_epochs = 16});
  CHECK(meddler.rates == std::vector(16, 0.1));
  CHECK(support::warnings().empty());
}

TEST_CASE_METHOD(Fixture, "EarlyStopping acts in a loop without epochs", "[hardening]") {
  const auto steps_with = [&](const TrainerOptions& options, const std::function<void(RunContext&)>& between) {
    auto own = trainer(options);
    auto run = own.start(model);
    while (!run.should_stop() && run.global_step() < 500) {
      run.step(1.0);
      between(run);
      if (run.global_step() % 10 == 0) run.validate(held_out);
    }
    CHECK(run.finish().stop_reason == StopReason::early_stopping);
    return run.global_step();
  };
  early_stopping.emplace(
      EarlyStoppingOptions{.mode = Mode::max, .monitor = "return", .patience = 1000, .stopping_threshold = 100});
  const auto log_two = [](RunContext& run) {
    run.log("return", run.global_step());
    run.log("return", 0);
  };
  CHECK(steps_with({}, log_two) == 101);
  CHECK(steps_with({.max_epochs = 3}, log_two) == 101);

  early_stopping.emplace(EarlyStoppingOptions{.mode = Mode::max, .monitor = "return", .patience = 3});
  CHECK(steps_with({}, [](RunContext& run) { run.log("return", std::min<std::int64_t>(run.global_step(), 20)); }) ==
        23);
  early_stopping.emplace(EarlyStoppingOptions{.mode = Mode::max, .monitor = "val_loss", .patience = 3});
  CHECK(steps_with({}, [](RunContext&) {}) == 40);
}

struct Bowl : Module {
  torch::Tensor weight = register_parameter("weight", torch::tensor({3.0, -1.0}));
  int calls = 0;

  torch::Tensor training_step(int /*batch*/) {
    ++calls;
    torch::Tensor loss = weight.square().sum();
    log("loss", loss, {.batch_size = 1, .on_epoch = true});
    return loss;
  }
  auto configure_optimizers() {
    return optim::LBFGS{parameters(), {.line_search_fn = optim::LineSearch::strong_wolfe}};
  }
};

TEST_CASE("The trials of a line search are not logged", "[hardening]") {
  Bowl model;
  Trainer<> trainer;
  auto run = trainer.start(model);
  CHECK(run.step(0).loss.item<double>() == 10);
  const Metrics metrics = run.finish().metrics;
  CHECK(model.calls > 1);
  CHECK(metrics.at("loss_step") == 10);
  CHECK(metrics.at("loss_epoch") == 10);
}

TEST_CASE_METHOD(Fixture, "Weights lose no digits, parts or second values silently", "[hardening]") {
  const torch::Tensor wide = torch::tensor({0.1, 1e-300}, torch::kDouble);
  write_checkpoint(dir / "wide.ckpt", {{"state_dict", {{"weight", wide}}}});
  CHECK(identical(load_from_checkpoint<Bowl>(dir / "wide.ckpt").weight, wide));

  torch::nn::Module tied;
  tied.register_buffer("b", tied.register_buffer("a", torch::zeros({1}, torch::kLong)));
  const Weights apart{{"a", torch::tensor({1})}, {"b", torch::tensor({7})}};
  CHECK_THROWS_WITH(load_state_dict(tied, apart), ContainsSubstring("'a' and 'b' are one tensor"));
  CHECK_THROWS_WITH(load_state_dict(tied, {{"a", torch::tensor({0.5})}}), ContainsSubstring("cannot hold"));
  CHECK_THROWS_WITH(load_state_dict(tied, {{"a", torch::ones({1}, torch::kComplexFloat)}}),
                    ContainsSubstring("imaginary"));
  CHECK(tied.buffers().front().item<int>() == 0);
  load_state_dict(tied, apart, {.strict = false});
  CHECK_THAT(support::warnings(), ContainsSubstring("'a' and 'b' are one tensor"));
}

TEST_CASE_METHOD(Fixture, "Another thread draws no number twice around the sanity check", "[hardening]") {
  std::multiset<double> drawn;
  const auto draw = [&] {
    std::jthread{[&] {
      for (int count = 0; count < 100; ++count) drawn.insert(torch::rand({}, torch::kDouble).item<double>());
    }}.join();
  };
  model.validating = [&](double) { draw(); };
  for (int round = 0; round < 2; ++round) fit({.check_val_every_n_epoch = 2, .max_epochs = 1});
  draw();
  CHECK(std::set(drawn.begin(), drawn.end()).size() == 300);
}

}  // namespace

}  // namespace resumed_runs_test
