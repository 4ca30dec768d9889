#include "support/pch.hpp"

#include "support/line.hpp"
#include "support/logs.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace choices_test {

namespace {

using namespace fulmen;
using namespace fulmen::optim;
using Catch::Matchers::ContainsSubstring;
using support::Batch;
using support::batches;
using support::distance;
using torch::Tensor;

TEST_CASE("Muon gives PyTorch's weights bit for bit, and goes on from its state", "[optim]") {
  const support::TempDir dir;
  REQUIRE(support::run_program({FULMEN_PYTHON, FULMEN_SOURCE_DIR "/tests/optim/pytorch_muon.py", dir / "muon.pt"}));
  const std::array<MuonOptions, 3> options{
      {{},
       {.adjust_lr_fn = MuonScaling::match_rms_adamw, .lr = 0.02, .momentum = 0.8, .nesterov = false},
       {.adjust_lr_fn = MuonScaling::spectral_unclamped, .lr = 0.1, .ns_coefficients = {2, -1.5, 0.5}, .ns_steps = 3}}};
  const State::List cases = read_checkpoint(dir / "muon.pt").at("cases").list();
  REQUIRE(cases.size() == 6);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto expected = cases[i].at("weights").as<std::vector<Tensor>>();
    const Tensor weight = cases[i].at("first").as<Tensor>().clone().requires_grad_();
    Muon muon{{weight}, options.at(i / 2)};
    for (std::int64_t step = 0; step < 4; ++step) {
      CAPTURE(i, step);
      if (step >= 2) {
        const State saved = step == 2 ? muon.state_dict() : cases[i].at("states").list().at(2);
        muon = Muon{{weight}, {.lr = 7}};
        muon.load_state_dict(saved);
      }
      weight.mutable_grad() = cases[i].at("gradients").as<Tensor>()[step];
      muon.step();
      CHECK(weight.equal(expected.at(step)));
    }
  }
  CHECK_THROWS_WITH(Muon{support::Line{}.parameters()}, ContainsSubstring("shape [1]. Give the others to AdamW"));
}

struct Stepping : support::Line {
  Tensor training_step(const Batch& batch) {
    const Tensor value = loss(batch);
    log("loss", value, {.on_epoch = true, .on_step = false});
    log("below_zero", -1, {.on_epoch = true, .on_step = false});
    return value;
  }
};

template <class Make>
struct Configured : Stepping {
  explicit Configured(Make its_make) : make{std::move(its_make)} {}
  auto configure_optimizers() { return make(*this); }
  Make make;
};

struct Chosen : Stepping {
  std::string name;
  bool anneals = false;

  // [any-optimizer]
  optim::AnyOptimizer optimizer() {
    if (name == "sgd") return optim::SGD{parameters(), {.lr = 0.1, .momentum = 0.9}};
    if (name == "lbfgs") return optim::LBFGS{parameters(), {.lr = 0.1}};
    return optim::AdamW{parameters(), {.lr = 0.1}};
  }
  auto configure_optimizers() {
    optim::AnySchedule schedule;
    if (anneals) schedule = optim::CosineAnnealingWarmRestarts{{.t_0 = 3}};
    return optim::Scheduled{optimizer(), schedule};
  }
  // [/any-optimizer]
};

TEST_CASE("An optimizer that is chosen at run time gives what it gives alone", "[optim]") {
  const auto check = [](const char* name, auto make) {
    for (const bool anneals : {false, true}) {
      CAPTURE(name, anneals);
      Configured alone{[&](Stepping& model) {
        return Scheduled{make(model.parameters()), [=](std::int64_t step) {
                           return anneals ? (1 + std::cos(std::numbers::pi * static_cast<double>(step % 3) / 3)) / 2
                                          : 1;
                         }};
      }};
      Trainer<>{{.max_epochs = 5}}.fit(alone, batches(3));
      Chosen chosen;
      chosen.name = name;
      chosen.anneals = anneals;
      Trainer<>{{.max_epochs = 5}}.fit(chosen, batches(3));
      CHECK(distance(chosen, alone) == 0);
      CHECK(distance(chosen, support::Line{}) > 0.01);
    }
  };
  check("sgd", [](const auto& weights) { return SGD{weights, {.lr = 0.1, .momentum = 0.9}}; });
  check("lbfgs", [](const auto& weights) { return LBFGS{weights, {.lr = 0.1}}; });
  check("adamw", [](const auto& weights) { return AdamW{weights, {.lr = 0.1}}; });

  Chosen model;
  model.name = "lbfgs";
  CHECK_THROWS_WITH(Trainer<>{{.accumulate_grad_batches = 2}}.fit(model, batches(3)), ContainsSubstring("LBFGS"));
  CHECK_THROWS_WITH(model.optimizer().step(), ContainsSubstring("needs a closure"));
}

TEST_CASE("A chosen schedule follows a metric, or cycles momentum, and resumes", "[optim]") {
  const support::TempDir dir;
  AnySchedule schedule = ReduceLROnPlateau{{.factor = 0.5, .patience = 1, .threshold = 0.99}};
  std::string monitor = "loss";
  bool as_lightning = false;
  std::optional<fulmen::Interval> interval;
  const auto make = [&](Stepping& model) {
    return Scheduled{AnyOptimizer{SGD{model.parameters(), {.lr = 0.08, .momentum = 0.5}}},
                     schedule,
                     {.interval = interval, .monitor = monitor}};
  };
  const auto group_after = [&](std::int64_t epochs, const RunOptions& options) {
    Configured model{make};
    Trainer<> trainer{{.lightning_compatible = as_lightning, .max_epochs = epochs}};
    auto run = trainer.start(model, options);
    run.fit(batches(1));
    run.save_checkpoint(dir / "a.ckpt");
    return run.optimizers().get().state_dict().at("param_groups").list().at(0);
  };
  CHECK(group_after(4, {}).at("lr").as<double>() ==
        0.04);  // no epoch is a hundred times better: each second one halves
  CHECK(group_after(5, {.ckpt_path = dir / "a.ckpt"}).at("lr").as<double>() == 0.02);

  monitor = "below_zero";
  as_lightning = true;  // PyTorch takes an unchanged value below 0 for a better one
  CHECK(group_after(4, {}).at("lr").as<double>() == 0.08);
  as_lightning = false;
  CHECK(group_after(4, {}).at("lr").as<double>() == 0.04);

  schedule = OneCycleLR{{.max_lr = 0.1, .pct_start = 0.3, .total_steps = 10}};
  CHECK_THROWS_WITH(group_after(2, {}), ContainsSubstring("Interval::step"));
  interval = fulmen::Interval::epoch;
  CHECK_THAT(group_after(2, {}).at("momentum").as<double>(), Catch::Matchers::WithinAbs(0.85, 1e-12));
}

struct Polished : Stepping {
  auto configure_optimizers() {
    return Scheduled{Handover{Adam{{{weight}, {.lr = 0.1}}, {{bias}, {.lr = 0.05}}},
                              LBFGS{parameters(), {.lr = 0.3, .max_iter = 2}},
                              {.after_steps = 4}},
                     ExponentialLR{{.gamma = 0.5}},
                     {.interval = Interval::step}};
  }
};

TEST_CASE("A run goes from Adam to L-BFGS as a plain loop does, and resumes exactly from every step", "[optim]") {
  const support::Batches data = batches({5, 6, 7});
  support::Line plain;
  Adam adam{{{plain.weight}, {.lr = 0.1}}, {{plain.bias}, {.lr = 0.05}}};
  LBFGS lbfgs{plain.parameters(), {.lr = 0.3, .max_iter = 2}};
  for (std::size_t step = 0; step < 9; ++step) {
    const auto closure = [&] {
      plain.zero_grad();
      const Tensor loss = plain.loss(data[step % 3]);
      loss.backward();
      return loss;
    };
    step < 4 ? adam.step(closure) : lbfgs.step(closure);
    for (auto& group : adam.param_groups()) group.options.lr /= 2;
  }

  const support::TempDir dir;
  const support::Warnings warnings;
  const auto fit = [&](const char* folder, const RunOptions& options) {
    Polished model;
    auto trainer = Trainer<>{{.log_every_n_steps = 1, .max_epochs = 3}}.with(
        ModelCheckpoint{{.dirpath = dir / folder, .every_n_train_steps = 1, .filename = "{step}", .save_top_k = -1}},
        LearningRateMonitor{}, CsvLogger{dir / folder});
    CHECK(trainer.fit(model, data, options).global_step == 9);
    return distance(model, plain);
  };
  CHECK(fit("whole", {}) == 0);
  CHECK(support::column_of(dir / "whole/lightning_logs/version_0", "loss").size() == 3);
  for (int step = 1; step < 9; ++step) {
    CAPTURE(step);
    CHECK(fit(fmt::to_string(step).c_str(), {.ckpt_path = dir / "whole" / fmt::format("step={}.ckpt", step)}) == 0);
  }
  CHECK_THAT(warnings.messages(), Catch::Matchers::IsEmpty());

  Polished compiled;
  Trainer<Cpu, Compiled>{{.max_epochs = 3}}.fit(compiled, data);
  CHECK(distance(compiled, plain) < 1e-4);
}

TEST_CASE("A Handover takes back an earlier state, and no other optimizer's", "[optim]") {
  support::Line model;
  Handover three{SGD{model.parameters(), {.lr = 1}},
                 Handover{SGD{model.parameters(), {.lr = 2}}, Adam{model.parameters(), {.lr = 3}}, {.after_steps = 1}},
                 {.after_steps = 1}};
  std::vector<State> states;
  for (const double rate : {1, 2, 3, 3}) {
    CHECK(learning_rates(three) == std::vector{rate});
    states.push_back(three.state_dict());
    three.step();
  }
  for (const int step : {0, 2, 1}) {
    three.load_state_dict(states.at(step));
    CHECK(learning_rates(three).at(0) == step + 1);
    three.step();
    CHECK(learning_rates(three).at(0) == std::min(3, step + 2));
  }
  CHECK_THROWS_WITH(three.load_state_dict(SGD{model.parameters()}.state_dict()), ContainsSubstring("alone"));
  CHECK_THROWS_WITH((Handover{SGD{model.parameters()}, SGD{model.parameters()}, {}}), ContainsSubstring("after_steps"));
}

}  // namespace

}  // namespace choices_test
