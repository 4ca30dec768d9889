#include "support/pch.hpp"

#include <thread>

#include "support/scripted.hpp"
#include "support/warnings.hpp"

namespace control_test {

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using support::Batch;
using support::batches;
using support::Rig;
using Points = std::vector<std::pair<std::int64_t, std::int64_t>>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

auto outcome(const FitResult& result) {
  return std::tuple{result.stop_reason, result.current_epoch, result.global_step};
}
auto outcome(StopReason reason, std::int64_t epoch, std::int64_t step) { return std::tuple{reason, epoch, step}; }

support::Hook stop_at(int step) {
  return [step](RunContext& run) {
    if (run.global_step() == step) run.request_stop();
  };
}

TEST_CASE("fit equals a plain loop, and a second fit starts afresh from the present weights", "[loops]") {
  Rig rig;
  support::Line expected;
  const auto data = batches({2, 2, 1});
  for (int fits = 0; fits < 2; ++fits) {
    CHECK(outcome(rig.fit({.max_epochs = 2}, data)) == outcome(StopReason::max_epochs, 2, 6));
    for (int step = 0; step < 6; ++step) expected.descend(expected.loss(data[step % 3]), 0.1);
    CHECK(support::distance(rig.model, expected) < 1e-7);
  }
}

TEST_CASE("limits end a fit where they say", "[loops]") {
  Rig rig;
  SECTION("max_steps stops at once, with no extra validation") {
    CHECK(outcome(rig.fit({.max_steps = 6}, batches(4))) == outcome(StopReason::max_steps, 2, 6));
    CHECK(rig.script.validations == Points{{0, 4}});
  }
  SECTION("without any limit there are 1000 epochs") {
    CHECK(rig.fit({.limit_val_batches = 0}, batches(1)).current_epoch == 1000);
    CHECK(rig.script.validations.empty());
    CHECK(rig.script.sanity_batches == 0);
  }
  SECTION("max_time") {
    rig.script.batch_end = [](RunContext&) { std::this_thread::sleep_for(2ms); };
    CHECK(outcome(rig.fit({.max_time = 1ms, .min_steps = 3}, batches(9))) == outcome(StopReason::max_time, 1, 3));
  }
  SECTION("a count of batches") {
    CHECK(rig.fit({.limit_train_batches = 3, .max_epochs = 2}, batches(9)).global_step == 6);
  }
  SECTION("a count beyond the data") {
    CHECK(rig.fit({.limit_train_batches = 30, .max_epochs = 1}, batches(9)).global_step == 9);
  }
  SECTION("0.29 of 100 is 29, and Lightning's 28 on request") {
    CHECK(rig.fit({.limit_train_batches = 0.29, .max_epochs = 1}, batches(100)).global_step == 29);
    CHECK(rig.fit({.lightning_compatible = true, .limit_train_batches = 0.29, .max_epochs = 1}, batches(100))
              .global_step == 28);
  }
  SECTION("fast_dev_run") {
    rig.early_stopping.emplace(EarlyStoppingOptions{.monitor = "absent"});
    CHECK(rig.fit({.fast_dev_run = 2, .log_every_n_steps = 1, .max_epochs = 7}, batches(9)).current_epoch == 1);
    CHECK(rig.script.validations == Points{{0, 2}});
    CHECK(rig.script.sanity_batches == 0);
    CHECK(rig.script.logged.empty());
  }
}

TEST_CASE("a request to stop waits for the minimums, and gets one validation", "[loops]") {
  Rig rig;
  rig.script.batch_end = stop_at(2);
  SECTION("at once") {
    CHECK(outcome(rig.fit({}, batches(4))) == outcome(StopReason::requested, 1, 2));
    CHECK(rig.script.validations == Points{{0, 2}});
  }
  SECTION("min_epochs") {
    CHECK(outcome(rig.fit({.min_epochs = 2}, batches(4))) == outcome(StopReason::requested, 2, 8));
    CHECK(rig.script.validations == Points{{0, 4}, {1, 8}});
  }
  SECTION("min_steps") {
    CHECK(outcome(rig.fit({.min_steps = 5}, batches(4))) == outcome(StopReason::requested, 2, 5));
    CHECK(rig.script.validations == Points{{0, 4}, {1, 5}});
  }
  SECTION("an open window is dropped") {
    rig.script.batch_end = [](RunContext& run) { run.request_stop(); };
    CHECK(rig.fit({.accumulate_grad_batches = 2}, batches(4)).global_step == 0);
    CHECK(support::distance(rig.model, support::Line{}) == 0);
  }
}

TEST_CASE("a stop token ends the fit after the present batch, whatever the minimums", "[loops]") {
  Rig rig;
  std::stop_source source;
  bool cut_short = false;
  rig.script.batch_end = [&](RunContext& run) {
    if (run.global_step() == 3) std::jthread{[&] { source.request_stop(); }};
  };
  rig.script.epoch_end = [&](RunContext& run) { cut_short = run.epoch_cut_short(); };
  CHECK(outcome(rig.fit({.min_epochs = 5}, batches(4), {.stop_token = source.get_token()})) ==
        outcome(StopReason::stop_token, 1, 3));
  CHECK(rig.script.validations.empty());
  CHECK(cut_short);
  CHECK(rig.fit({}, batches(4), {.stop_token = source.get_token()}).global_step == 0);
}

TEST_CASE("a signal leaves the epoch's closing hooks to the resumed run", "[loops]") {
  Rig rig;
  int epoch_ends = 0;
  rig.script.batch_end = [](RunContext& run) { run.request_stop(StopReason::signal); };
  rig.script.epoch_end = [&](RunContext&) { ++epoch_ends; };
  CHECK(rig.fit({.min_epochs = 2}, batches(3)).stop_reason == StopReason::signal);
  CHECK(epoch_ends == 0);
}

TEST_CASE("validation comes when the intervals say, for data of known and unknown length", "[loops]") {
  const auto [options, expected] = GENERATE(table<TrainerOptions, Points>({
      {{.max_epochs = 2}, {{0, 5}, {1, 10}}},
      {{.check_val_every_n_epoch = 2, .max_epochs = 5}, {{1, 10}, {3, 20}}},
      {{.max_epochs = 2, .val_check_interval = 2}, {{0, 2}, {0, 4}, {1, 7}, {1, 9}}},
      {{.max_epochs = 1, .val_check_interval = 5}, {{0, 5}}},
      {{.check_val_every_n_epoch = std::nullopt, .max_epochs = 3, .val_check_interval = 7}, {{1, 7}, {2, 14}}},
      {{.accumulate_grad_batches = 2, .max_epochs = 2}, {{0, 3}, {1, 6}}},
      {{.limit_train_batches = 4, .max_epochs = 1, .val_check_interval = 0.5}, {{0, 2}, {0, 4}}},
  }));
  Rig sized;
  Rig stream;
  sized.fit(options, batches(5));
  stream.fit_stream(options, batches(5));
  CHECK(sized.script.validations == expected);
  CHECK(stream.script.validations == expected);
}

TEST_CASE("the sanity check leaves no metric behind, and no trace in the generator", "[loops]") {
  const auto first_draw = [](int sanity_steps) {
    Rig rig;
    double drawn = 0;
    rig.model.evaluate = [&](const Batch&, std::int64_t) { rig.model.log("noise", torch::rand(1)); };
    rig.script.batch_end = [&](RunContext& run) {
      CHECK(run.metrics().empty());
      drawn = torch::rand(1).item<double>();
    };
    seed_everything(1);
    rig.fit({.max_steps = 1, .num_sanity_val_steps = sanity_steps}, batches(2));
    CHECK(rig.script.sanity_batches == std::min(sanity_steps, 3));
    return drawn;
  };
  CHECK(first_draw(2) == first_draw(0));
  CHECK(first_draw(9) == first_draw(0));
}

TEST_CASE("estimated_stepping_batches does not take an unlimited epoch for a known length", "[loops]") {
  Rig rig;
  Trainer<> trainer{{.limit_train_batches = unlimited, .max_epochs = 2, .max_steps = 7}};
  auto run = trainer.start(rig.model);
  CHECK(run.estimated_stepping_batches() == 7);
}

TEST_CASE("estimated_stepping_batches is the number of updates that follow", "[loops]") {
  Rig rig;
  std::int64_t estimate = 0;
  rig.model.configuring = [&] { estimate = rig.model.context().estimated_stepping_batches(); };
  const auto options = GENERATE(values<TrainerOptions>({{.max_epochs = 3},
                                                        {.limit_train_batches = 0.5, .max_epochs = 6},
                                                        {.max_epochs = 9, .max_steps = 10},
                                                        {.max_steps = 12}}));
  if (GENERATE(false, true)) rig.accumulation = {{1, 3}, {2, 2}, {50, 1}};
  const std::int64_t steps = rig.fit(options, batches(7)).global_step;
  CHECK(estimate == steps);
}

TEST_CASE("a bad option or bad data is named before any weight changes", "[loops]") {
  const auto [options, message] = GENERATE(table<TrainerOptions, std::string>({
      {{.accumulate_grad_batches = 0}, "accumulate_grad_batches must be at least 1, got 0"},
      {{.accumulate_grad_batches = -2}, "accumulate_grad_batches must be at least 1, got -2"},
      {{.check_val_every_n_epoch = 0}, "check_val_every_n_epoch must be at least 1, got 0"},
      {{.fast_dev_run = -1}, "fast_dev_run must be at least 0, got -1"},
      {{.gradient_clip_val = nan}, "gradient_clip_val must be a number, got nan"},
      {{.limit_predict_batches = -1}, "limit_predict_batches must be a count of at least 1"},
      {{.limit_test_batches = 2.0},
       "limit_test_batches must be a count of at least 1 or a fraction above 0.0 and up to 1.0, got 2.0"},
      {{.limit_train_batches = 0}, "limit_train_batches must be a count of at least 1"},
      {{.limit_train_batches = 0.1}, "limit_train_batches = 0.1 leaves none of the 4 batches"},
      {{.limit_val_batches = nan}, "limit_val_batches must be a count of at least 0"},
      {{.limit_val_batches = 0.1, .num_sanity_val_steps = 0}, "limit_val_batches = 0.1 leaves none of the 3 batches"},
      {{.log_every_n_steps = 0}, "log_every_n_steps must be at least 1, got 0"},
      {{.max_epochs = 0}, "max_epochs must be at least 1, got 0"},
      {{.max_steps = -1}, "max_steps must be at least 1, got -1"},
      {{.max_time = 0s}, "max_time must be positive, got 0 s"},
      {{.max_time = std::chrono::duration<double>{nan}}, "max_time must be positive, got nan s"},
      {{.min_epochs = -1}, "min_epochs must be at least 0, got -1"},
      {{.max_epochs = 2, .min_epochs = 3}, "min_epochs (3) exceeds max_epochs (2)"},
      {{.max_steps = 2, .min_steps = 3}, "min_steps (3) exceeds max_steps (2)"},
      {{.num_sanity_val_steps = -1}, "num_sanity_val_steps must be at least 0, got -1"},
      {{.track_grad_norm = 0}, "track_grad_norm must be positive or infinity, got 0"},
      {{.track_grad_norm = nan}, "track_grad_norm must be positive or infinity, got nan"},
      {{.val_check_interval = 0}, "val_check_interval must be a count of at least 1"},
      {{.val_check_interval = 5}, "val_check_interval = 5 exceeds the 4 batches"},
      {{.check_val_every_n_epoch = std::nullopt, .val_check_interval = 0.5}, "val_check_interval must be a count"},
  }));
  Rig rig;
  CHECK_THAT(support::message_of([&] { rig.fit(options, batches(4)); }), ContainsSubstring(message));
  CHECK(support::distance(rig.model, support::Line{}) == 0);
}

TEST_CASE("data that is empty, or that cannot serve an option, is refused", "[loops]") {
  Rig rig;
  const auto refusal = [&](const TrainerOptions& options, std::size_t count) {
    return support::message_of([&] { rig.fit_stream(options, batches(count)); });
  };
  const auto some = batches(2);
  const support::Batches none;
  CHECK_THAT(support::message_of([&] { rig.fit({}, none); }), ContainsSubstring("training data has 0 batches"));
  CHECK_THAT(support::message_of([&] { rig.trainer({.num_sanity_val_steps = 0}).fit(rig.model, some, none); }),
             ContainsSubstring("validation data has 0 batches"));
  CHECK_THAT(refusal({}, 0), ContainsSubstring("training data has 0 batches"));
  CHECK_THAT(refusal({.limit_train_batches = 0.5}, 4), ContainsSubstring("limit_train_batches = 0.5 is a fraction"));
  CHECK_THAT(refusal({.val_check_interval = 0.5}, 4), ContainsSubstring("val_check_interval = 0.5 is a fraction"));
  CHECK_THAT(support::message_of([&] { rig.fit({}, some, {.ckpt_path = ""}); }),
             ContainsSubstring("ckpt_path is empty"));
  rig.accumulation = {{0, 2}};
  CHECK_THAT(refusal({.accumulate_grad_batches = 3}, 4), ContainsSubstring("accumulate_grad_batches = 3 contradicts"));
  rig.model.configuring = [&] { static_cast<void>(rig.model.context().estimated_stepping_batches()); };
  CHECK_THAT(refusal({.max_epochs = 2}, 4), ContainsSubstring("estimated_stepping_batches needs max_steps"));
  CHECK(support::distance(rig.model, support::Line{}) == 0);

  CHECK_THAT(support::message_of([] { AccumulationSchedule{{1, 0}}; }), ContainsSubstring("got {1, 0}"));
  CHECK_THAT(support::message_of([] { AccumulationSchedule{{1, 2}, {1, 3}}; }), ContainsSubstring("epoch 1 twice"));
  STATIC_CHECK_FALSE(std::is_constructible_v<TrainerOptions, int>);
}

TEST_CASE("a source that can be read only once ends the fit, with a warning", "[loops]") {
  Rig rig;
  const support::Warnings warnings;
  const auto data = batches(3);
  Generate once{std::function{[&, left = 3]() mutable { return left-- > 0 ? std::optional{data[0]} : std::nullopt; }}};
  CHECK(outcome(rig.trainer({.max_steps = 9}).fit(rig.model, once, data)) == outcome(StopReason::data_exhausted, 1, 3));
  CHECK_THAT(warnings.messages().at(0), ContainsSubstring("no batches for epoch 1"));
}

TEST_CASE("a module behind a base reference is refused", "[loops]") {
  struct Derived : support::Scripted {};
  Rig rig;
  Derived derived;
  support::Scripted& base = derived;
  const auto data = batches(1);
  CHECK_THAT(support::message_of([&] { rig.trainer({}).fit(base, data, data); }),
             ContainsSubstring("Derived") && ContainsSubstring("passed as a support::Scripted"));
}

TEST_CASE("a user's own loop equals fit", "[loops]") {
  const TrainerOptions options{.accumulate_grad_batches = 2, .max_epochs = 2};
  const auto data = batches(3);
  Rig fitted;
  Rig rig;
  fitted.model.gamma = rig.model.gamma = 0.5;
  fitted.model.schedule = rig.model.schedule = {};
  rig.early_stopping.emplace(EarlyStoppingOptions{.monitor = "val_loss"});
  auto trainer = rig.trainer(options);
  auto& model = rig.model;
  const auto held_out = batches(3);
  std::vector<bool> updates;

  auto run = trainer.start(model);
  while (!run.should_stop()) {
    for (const Batch& batch : data) {
      const StepResult step = run.step(batch);  // step.loss, step.updated
      updates.push_back(step.updated);
    }
    run.end_epoch(held_out);
  }
  const FitResult result = run.finish();

  const FitResult expected = fitted.fit(options, data);
  CHECK(outcome(result) == outcome(expected));
  CHECK_THAT(result.metrics.at("val_loss"), Catch::Matchers::WithinAbs(expected.metrics.at("val_loss"), 1e-7));
  CHECK(support::distance(model, fitted.model) < 1e-7);
  CHECK(rig.script.validations == fitted.script.validations);
  CHECK(updates == std::vector{false, true, false, false, true, false});
  CHECK(rig.script.rates == std::vector{0.1, 0.1, 0.05, 0.05});
}

TEST_CASE("fit after a user's steps ends their epoch, and reads its data from the start", "[loops]") {
  Rig rig;
  const auto data = batches(3);
  auto trainer = rig.trainer({.accumulate_grad_batches = 2, .max_epochs = 3});
  auto run = trainer.start(rig.model);
  run.step(data[0]);
  {
    const torch::InferenceMode inference;
    run.end_epoch();
  }
  run.step(data[0]);
  run.fit(data, data);
  CHECK(rig.script.batches == 5);
  CHECK(run.global_step() == 4);
}

TEST_CASE("each epoch takes the length that its source has then", "[loops]") {
  Rig rig;
  auto data = batches(1);
  rig.script.epoch_end = [&](RunContext&) { data.push_back(data[0]); };
  rig.fit({.max_epochs = 3}, data);
  CHECK(rig.script.validations == Points{{0, 1}, {1, 3}, {2, 6}});
}

TEST_CASE("an interval beyond an epoch of unknown length gets one warning", "[loops]") {
  const support::Warnings warnings;
  Rig{}.fit_stream({.max_epochs = 2, .val_check_interval = 4}, batches(3));
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("val_check_interval = 4 exceeds the 3 batches"));
}

TEST_CASE("the sanity check takes nothing from a source that would not give it again", "[loops]") {
  Rig rig;
  const auto data = batches(4);
  int seen = 0;
  rig.model.evaluate = [&](const Batch&, std::int64_t) { ++seen; };
  rig.trainer({.max_epochs = 1}).fit(rig.model, data, support::stream_of(data));
  CHECK((seen == 4 && rig.script.sanity_batches == 0));
}

TEST_CASE("a step leaves the caller's modes as they were", "[loops]") {
  Rig rig;
  const auto frozen = rig.model.register_module("frozen", torch::nn::Dropout{});
  const auto live = rig.model.register_module("live", torch::nn::Dropout{});
  frozen->eval();
  rig.model.evaluate = [&](const Batch&, std::int64_t) {
    CHECK_FALSE((live->is_training() || rig.model.is_training() || torch::GradMode::is_enabled()));
  };
  const auto data = batches(1);
  const auto expected = support::Line{}.loss(data[0]).item<float>();
  auto trainer = rig.trainer({});
  auto run = trainer.start(rig.model);
  {
    const torch::NoGradGuard no_grad;
    const StepResult step = run.step(data[0]);
    CHECK(step.loss.item<float>() == expected);
    CHECK((step.updated && !step.loss.requires_grad() && !torch::GradMode::is_enabled()));
  }
  {
    const torch::InferenceMode inference;
    CHECK(run.step(data[0]).updated);
    CHECK(torch::InferenceMode::is_enabled());
  }
  run.validate(data);
  CHECK((live->is_training() && !frozen->is_training() && torch::GradMode::is_enabled()));
}

TEST_CASE("EarlyStopping stops where its rules say", "[loops][callbacks]") {
  struct Case {
    EarlyStoppingOptions stopping;
    TrainerOptions options;
    std::vector<double> values;
    std::size_t checks;
  };
  const auto test = GENERATE(values<Case>({
      {{.patience = 2}, {}, {5, 4, 4, 3, 3, 9, 1}, 6},
      {{.patience = 0}, {}, {5, 4, 4, 1}, 3},
      {{.min_delta = 1, .patience = 2}, {}, {5, 4.5, 4, 1}, 3},
      {{.mode = Mode::max, .patience = 1}, {}, {1, 2, 2, 9}, 3},
      {{}, {}, {5, nan, 1}, 2},
      {{.check_finite = false, .patience = 2}, {}, {5, nan, 1, nan, nan, 0}, 5},
      {{.stopping_threshold = 3}, {}, {5, 3, 2, 1}, 3},
      {{.divergence_threshold = 8}, {}, {5, 8, 9, 1}, 3},
      {{.patience = 1}, {.val_check_interval = 1}, {5, 4, 4, 1}, 3},
      {{.patience = 1}, {.min_epochs = 3}, {5, 6, 7, 1}, 3},
      {{.patience = 1}, {.min_epochs = 3}, {5, 6, 4, 3, 3, 1}, 5},
      {{.patience = 1}, {.lightning_compatible = true, .min_epochs = 3}, {5, 6, 4, 3}, 3},
  }));
  CAPTURE(test.values);
  Rig rig;
  auto stopping = test.stopping;
  stopping.monitor = "distance";
  rig.early_stopping.emplace(stopping);
  rig.model.evaluate = [&](const Batch&, std::int64_t) {
    rig.model.log("distance",
                  rig.model.context().sanity_checking() ? -99 : test.values.at(rig.script.validations.size()));
  };
  for (int fits = 0; fits < 2; ++fits) {
    rig.script.validations.clear();
    CHECK(rig.fit(test.options, batches(2)).stop_reason == StopReason::early_stopping);
    CHECK(rig.script.validations.size() == test.checks);
  }
}

TEST_CASE("EarlyStopping names a missing metric and bad options", "[loops][callbacks]") {
  Rig rig;
  rig.early_stopping.emplace(EarlyStoppingOptions{.monitor = "val_los"});
  CHECK_THAT(support::message_of([&] { rig.fit({}, batches(1)); }),
             ContainsSubstring("'val_los' has not been logged. Logged: val_loss"));
  const support::Warnings warnings;
  rig.early_stopping.emplace(EarlyStoppingOptions{.monitor = "val_los", .strict = false});
  CHECK(rig.fit({.max_epochs = 1}, batches(1)).stop_reason == StopReason::max_epochs);
  CHECK(warnings.messages().size() == 1);

  CHECK_THAT(support::message_of([] { EarlyStopping{{.patience = 1}}; }), ContainsSubstring("monitor is empty"));
  CHECK_THAT(support::message_of([] { EarlyStopping{{.monitor = "a", .patience = -1}}; }),
             ContainsSubstring("patience"));
  CHECK_THAT(support::message_of([] { EarlyStopping{{.min_delta = nan, .monitor = "a"}}; }),
             ContainsSubstring("min_delta"));
}

}  // namespace

}  // namespace control_test
