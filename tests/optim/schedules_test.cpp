#include "support/pch.hpp"
// The precompiled header comes first.

#include <limits>

#include <nlohmann/json.hpp>

#include <fulmen/optim.hpp>

namespace schedules_test {

namespace {

using namespace fulmen;
using namespace fulmen::optim;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;
using Catch::Matchers::WithinAbs;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

std::vector<torch::Tensor> weights() { return {torch::zeros(1, torch::requires_grad())}; }

SGD two_groups(double first = 0.1, double second = 0.01) {
  return SGD{{weights(), {.lr = first, .momentum = 0.5}}, {weights(), {.lr = second, .momentum = 0.5}}};
}

const nlohmann::json& recorded() {
  static const auto cases = nlohmann::json::parse(std::ifstream{FULMEN_SOURCE_DIR "/tests/optim/schedules.json"});
  return cases;
}

void check_row(const SGD& optimizer, const std::vector<double>& row) {
  for (std::size_t i = 0; i < 2; ++i) {
    CHECK_THAT(optimizer.param_groups()[i].options.lr, WithinAbs(row.at(2 * i), 1e-12));
    CHECK_THAT(optimizer.param_groups()[i].options.momentum, WithinAbs(row.at((2 * i) + 1), 1e-12));
  }
}

// Replays a recorded case twice: straight through, and resumed after every step into an optimizer with other rates.
template <class S>
void replay(const std::string& name, const S& schedule) {
  const auto rows = recorded().at(name).get<std::vector<std::vector<double>>>();
  REQUIRE(rows.size() == 15);
  for (const bool resumes : {false, true}) {
    std::optional scheduled{Scheduled{two_groups(), schedule, {.monitor = "loss"}}};
    scheduled->start();
    check_row(scheduled->optimizer, rows[0]);
    for (std::size_t step = 0; step + 1 < rows.size(); ++step) {
      CAPTURE(name, resumes, step);
      if (name.ends_with("_changed") && step == recorded().at("manual").at("step").get<std::size_t>()) {
        set_learning_rate(scheduled->optimizer, 0, recorded().at("manual").at("rate").get<double>());
      }
      if constexpr (MetricSchedule<S>) {
        const auto& metric = recorded().at("metrics").at(step);
        scheduled->advance(metric.is_null() ? not_a_number : metric.get<double>());
      } else {
        scheduled->advance();
      }
      if (resumes) {
        const State optimizer_state = scheduled->optimizer.state_dict();
        const State schedule_state = scheduled->state_dict();
        scheduled.emplace(two_groups(0.5, 0.5), schedule, ScheduledOptions{.monitor = "loss"});
        scheduled->start();
        scheduled->optimizer.load_state_dict(optimizer_state);
        scheduled->load_state_dict(schedule_state);
      }
      check_row(scheduled->optimizer, rows[step + 1]);
    }
  }
}

// [own_schedule]
struct InverseSqrt {
  static void update(std::int64_t step, std::span<GroupRates> groups) {
    for (GroupRates& group : groups) group.lr = group.initial_lr / std::sqrt(step + 1);
  }
};
// [/own_schedule]

struct Model : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(2, 2));

  auto configure_optimizers() {
    return Scheduled{AdamW{parameters(), {.lr = 1e-3}},
                     WarmupCosineLR{{.total_steps = 1000, .warmup_steps = 100}},
                     {.interval = Interval::step}};
  }
};

static_assert(Schedule<StepLR> && Schedule<InverseSqrt> && !MetricSchedule<StepLR> && !Schedule<SGD>);
static_assert(Scheduled<SGD, ReduceLROnPlateau>::needs_metric && !Scheduled<SGD, StepLR>::needs_metric);
static_assert(fulmen::detail::is_libtorch_scheduler_v<torch::optim::StepLR>);
static_assert(fulmen::detail::is_libtorch_scheduler_v<std::unique_ptr<torch::optim::LRScheduler>>);
static_assert(fulmen::detail::is_libtorch_scheduler_v<torch::optim::ReduceLROnPlateauScheduler*>);
static_assert(fulmen::detail::is_libtorch_scheduler_v<std::reference_wrapper<torch::optim::StepLR>>);
static_assert(!fulmen::detail::is_libtorch_scheduler_v<StepLR> &&
              !fulmen::detail::is_libtorch_scheduler_v<double (*)(std::int64_t)>);

auto says(const std::string& text) { return MessageMatches(ContainsSubstring(text)); }

}  // namespace

TEST_CASE("Schedules give PyTorch's values, also when resumed", "[optim]") {
  replay("step", StepLR{{.gamma = 0.5, .step_size = 3}});
  replay("step_changed", StepLR{{.step_size = 5}});
  replay("multi_step", MultiStepLR{{.gamma = 0.5, .milestones = {7, 0, 3, 3}}});
  replay("exponential", ExponentialLR{{.gamma = 0.9}});
  replay("linear", LinearLR{});
  replay("linear_changed", LinearLR{{.end_factor = 0, .start_factor = 0.9, .total_iters = 7}});
  replay("cosine", CosineAnnealingLR{{.eta_min = 0.001, .t_max = 4}});
  replay("cosine_changed", CosineAnnealingLR{{.t_max = 6}});
  replay("restarts", CosineAnnealingWarmRestarts{{.eta_min = 0.001, .t_0 = 4}});
  replay("restarts_growing", CosineAnnealingWarmRestarts{{.t_0 = 2, .t_mult = 2}});
  replay("warmup_cosine",
         WarmupCosineLR{{.eta_min = 0.001, .start_factor = 0.1, .total_steps = 14, .warmup_steps = 4}});
  const auto harmonic = [](std::int64_t step) { return 1.0 / static_cast<double>(1 + step); };
  replay("lambda", LambdaLR{harmonic});
  replay("lambda", harmonic);
  replay("one_cycle", OneCycleLR{{.max_lr = 0.2, .total_steps = 14}});
  replay("one_cycle_three_phase", OneCycleLR{{.anneal_strategy = AnnealStrategy::linear,
                                              .base_momentum = {0.8, 0.7},
                                              .div_factor = 10,
                                              .epochs = 2,
                                              .final_div_factor = 100,
                                              .max_lr = {0.2, 0.4},
                                              .max_momentum = 0.9,
                                              .pct_start = 0.25,
                                              .steps_per_epoch = 7,
                                              .three_phase = true}});
  replay("one_cycle_fixed_momentum", OneCycleLR{{.cycle_momentum = false, .max_lr = 0.2, .total_steps = 20}});
  replay("plateau", ReduceLROnPlateau{{.factor = 0.5, .patience = 1, .threshold = 0.05}});
  replay("plateau_max", ReduceLROnPlateau{{.cooldown = 2,
                                           .eps = 1e-4,
                                           .min_lr = {0.005, 0.0},
                                           .mode = Mode::max,
                                           .patience = 0,
                                           .threshold = 0.1,
                                           .threshold_mode = ThresholdMode::abs}});
}

TEST_CASE("WarmupCosineLR starts at 0, peaks, and stays at its floor", "[optim]") {
  auto scheduled = Model{}.configure_optimizers();
  scheduled.start();
  std::vector<double> rates;
  for (int step = 0; step <= 1500; ++step, scheduled.advance()) rates.push_back(learning_rates(scheduled.optimizer)[0]);
  CHECK(rates[0] == 0);
  CHECK_THAT(rates[25], WithinAbs(2.5e-4, 1e-15));
  CHECK(rates[100] == 1e-3);
  CHECK_THAT(rates[550], WithinAbs(5e-4, 1e-15));
  CHECK(rates[1000] == 0);
  CHECK(rates[1500] == 0);
}

TEST_CASE("OneCycleLR reaches the momentum of every optimizer that has one", "[optim]") {
  const OneCycleLR cycle{{.max_lr = 0.25, .total_steps = 10}};
  const auto started = [&](std::shared_ptr<torch::optim::Optimizer> optimizer) {
    Scheduled scheduled{optimizer, cycle};
    scheduled.start();
    CHECK(learning_rates(*optimizer) == std::vector{0.01});
    return optimizer;
  };
  namespace to = torch::optim;
  const auto sgd = started(std::make_shared<to::SGD>(weights(), 0.1));
  CHECK(dynamic_cast<to::SGDOptions&>(sgd->param_groups()[0].options()).momentum() == 0.95);
  const auto rmsprop = started(std::make_shared<to::RMSprop>(weights()));
  CHECK(dynamic_cast<to::RMSpropOptions&>(rmsprop->param_groups()[0].options()).momentum() == 0.95);
  const auto adam = started(std::make_shared<to::Adam>(weights()));
  CHECK(dynamic_cast<to::AdamOptions&>(adam->param_groups()[0].options()).betas() == std::tuple{0.95, 0.999});
  const auto adamw = started(std::make_shared<to::AdamW>(weights()));
  CHECK(dynamic_cast<to::AdamWOptions&>(adamw->param_groups()[0].options()).betas() == std::tuple{0.95, 0.999});
  CHECK_THROWS_MATCHES(started(std::make_shared<to::Adagrad>(weights())), MisconfigurationError,
                       says("Set cycle_momentum to false"));

  Scheduled fused{Adam{weights()}, cycle};
  fused.start();
  CHECK(fused.optimizer.param_groups()[0].options.betas == std::array{0.95, 0.999});
}

TEST_CASE("A user's schedule drives a LibTorch optimizer and groups added later", "[optim]") {
  Scheduled scheduled{torch::optim::SGD{weights(), 0.1}, InverseSqrt{}};
  scheduled.start();
  scheduled.advance();
  scheduled.optimizer.add_param_group({weights(), std::make_unique<torch::optim::SGDOptions>(0.4)});
  scheduled.advance();
  scheduled.advance();
  CHECK(learning_rates(scheduled.optimizer) == std::vector{0.05, 0.2});
  CHECK(&fulmen::detail::unwrap_optimizer(scheduled) == &scheduled.optimizer);
}

TEST_CASE("A schedule's state may be loaded before it starts, and must fit", "[optim]") {
  Scheduled first{two_groups(), LinearLR{}};
  first.start();
  Scheduled second{two_groups(), LinearLR{}};
  second.optimizer.load_state_dict(first.optimizer.state_dict());
  second.load_state_dict(first.state_dict());
  second.start();
  CHECK(learning_rates(second.optimizer) == learning_rates(first.optimizer));

  Scheduled smaller{SGD{weights()}, LinearLR{}};
  CHECK_THROWS_MATCHES(smaller.load_state_dict(first.state_dict()), StateError, says("2 parameter groups"));
  Scheduled plateau{two_groups(), ReduceLROnPlateau{}};
  CHECK_THROWS_MATCHES(plateau.load_state_dict(first.state_dict()), StateError, says("another schedule saved"));
}

TEST_CASE("Bad schedule options are refused by name", "[optim]") {
  using Error = MisconfigurationError;
  CHECK_THROWS_MATCHES(StepLR({.gamma = 0.5}), Error, says("[StepLR] step_size must be at least 1, got 0."));
  CHECK_THROWS_MATCHES(StepLR({.gamma = not_a_number, .step_size = 1}), Error, says("gamma must be finite"));
  CHECK_THROWS_MATCHES(MultiStepLR({.milestones = {2, -1}}), Error, says("milestones must be at least 0, got -1."));
  CHECK_THROWS_MATCHES(ExponentialLR({.gamma = -1}), Error, says("gamma must be finite and above 0, got -1."));
  CHECK_THROWS_MATCHES(LinearLR({.start_factor = 0}), Error, says("start_factor must be above 0"));
  CHECK_THROWS_MATCHES(CosineAnnealingLR({.t_max = 0}), Error, says("t_max must be at least 1"));
  CHECK_THROWS_MATCHES(WarmupCosineLR({.total_steps = 5, .warmup_steps = 5}), Error, says("below total_steps (5)"));
  CHECK_THROWS_MATCHES(OneCycleLR({.epochs = 2, .max_lr = 1}), Error, says("needs total_steps"));
  CHECK_THROWS_MATCHES(OneCycleLR({.total_steps = 5}), Error, says("max_lr must be finite and above 0"));
  CHECK_THROWS_MATCHES(OneCycleLR({.max_lr = 1, .pct_start = 30, .total_steps = 5}), Error, says("pct_start"));
  CHECK_THROWS_MATCHES(ReduceLROnPlateau({.factor = 1}), Error, says("factor must be at least 0 and below 1"));

  CHECK_THROWS_MATCHES(Scheduled(two_groups(), ReduceLROnPlateau{}).start(), Error, says(".monitor"));
  CHECK_THROWS_MATCHES(Scheduled(two_groups(), LinearLR{}, {.frequency = 0}).start(), Error, says("frequency"));
  CHECK_THROWS_MATCHES(Scheduled(two_groups(), ReduceLROnPlateau{{.min_lr = {0, 0, 0}}}, {.monitor = "x"}).start(),
                       Error, says("one for each of the 2 parameter groups, got 3 values"));
  Scheduled undefined{two_groups(), [](std::int64_t) { return not_a_number; }};
  CHECK_THROWS_MATCHES(undefined.start(), Error, says("[LambdaLR] the factor must be finite"));
  Scheduled null{std::shared_ptr<torch::optim::Optimizer>{}, OneCycleLR{{.max_lr = 1, .total_steps = 1}}};
  CHECK_THROWS_MATCHES(null.start(), Error, says("null pointer"));

  Scheduled short_cycle{two_groups(), OneCycleLR{{.max_lr = 1, .total_steps = 1}}};
  short_cycle.advance();
  CHECK_THROWS_MATCHES(short_cycle.advance(), Error, says("advanced 2 times, but total_steps is 1"));
}

}  // namespace schedules_test
