#include "support/pch.hpp"

#include "support/scripted.hpp"
#include "support/warnings.hpp"

namespace logging_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using support::Batch;
using support::batches;
using support::Output;
using support::Rig;

/// Makes the training step log through `logging(batch_idx)`.
void log_in_step(Rig& rig, const std::function<void(std::int64_t)>& logging) {
  rig.model.train = [&rig, logging](const Batch& batch, std::int64_t index) -> Output {
    logging(index);
    return StepOutput{rig.model.loss(batch)};
  };
}

TEST_CASE("step values are the newest, and epoch values are weighted by rows", "[loops]") {
  Rig rig;
  log_in_step(rig, [&](std::int64_t index) {
    auto& model = rig.model;
    auto value = torch::tensor(static_cast<float>(index + 1));
    model.log("step", value);
    model.log("both", value, {.on_epoch = true});
    model.log("even", value, {.batch_size = 1, .on_epoch = true, .on_step = false});
    model.log("sum", value, {.on_epoch = true, .on_step = false, .reduce_fx = Reduction::sum});
    model.log("min", value, {.on_epoch = true, .on_step = false, .reduce_fx = Reduction::min});
    model.log("max", -value, {.on_epoch = true, .on_step = false, .reduce_fx = Reduction::max});
    value.zero_();  // what was logged must not follow
  });
  std::vector<double> seen;
  rig.script.batch_end = [&](RunContext& run) { seen.push_back(run.metrics().at("both")); };
  const Metrics metrics = rig.fit({.limit_val_batches = 0, .max_epochs = 2}, batches({5, 2, 1})).metrics;
  const double mean = ((1 * 5) + (2 * 2) + (3 * 1)) / 8.0;
  CHECK(metrics == Metrics{{"both", mean},
                           {"both_epoch", mean},
                           {"both_step", 3},
                           {"even", 2},
                           {"max", -1},
                           {"min", 1},
                           {"step", 3},
                           {"sum", 6}});
  CHECK(seen == std::vector<double>{1, 2, 3, 1, 2, 3});
  CHECK_THAT(support::message_of<std::out_of_range>([&] { static_cast<void>(metrics.at("evn")); }),
             ContainsSubstring("no metric is named 'evn'. Logged: both, both_epoch"));
}

TEST_CASE("loggers get every n-th update's values, numbered from 0, and the epoch values", "[loops]") {
  Rig rig;
  log_in_step(rig, [&](std::int64_t index) {
    rig.model.log("index", index, {.on_epoch = true});
    rig.model.log("private", index, {.logger = false});
  });
  rig.model.evaluate = [&](const Batch&, std::int64_t) { rig.model.log("val", 7); };
  rig.script.epoch_end = [](RunContext& run) { run.log("doubled", run.metrics().at("index_epoch") * 2); };
  rig.fit({.accumulate_grad_batches = 2, .log_every_n_steps = 2, .max_epochs = 1}, batches(9));
  CHECK(rig.script.logged == decltype(rig.script.logged){
                                 {1, {{"epoch", 0}, {"index_step", 3}}},
                                 {3, {{"epoch", 0}, {"index_step", 7}}},
                                 {4, {{"epoch", 0}, {"val", 7}}},
                                 {4, {{"doubled", 8}, {"epoch", 0}, {"index_epoch", 4}}},
                             });
}

TEST_CASE("several loaders keep their values apart, and evaluation reports only epoch values", "[loops]") {
  Rig rig;
  rig.model.evaluate = [&](const Batch& batch, std::int64_t loader) {
    rig.model.log("rows", std::get<0>(batch).size(0), {.on_step = true});
    rig.model.log("loader", loader, {.add_dataloader_idx = false});
  };
  const auto first = batches({3, 1});
  const auto second = batches({4, 4, 4});
  auto trainer = rig.trainer({.limit_test_batches = 2});
  const Metrics metrics = trainer.test(rig.model, std::tie(first, second));
  CHECK(metrics.at("rows_epoch/dataloader_idx_0") == (3 * 3 + 1 * 1) / 4.0);
  CHECK(metrics ==
        Metrics{{"loader", 8 / 12.0}, {"rows_epoch/dataloader_idx_0", 2.5}, {"rows_epoch/dataloader_idx_1", 4}});
  REQUIRE(rig.script.logged.size() == 5);
  CHECK(rig.script.logged[2] == std::pair<std::int64_t, Metrics>{2, {{"epoch", 0}, {"rows_step/dataloader_idx_1", 4}}});
}

TEST_CASE("logging that could only be lost or wrong is refused", "[loops]") {
  Rig rig;
  const auto refusal = [&] { return support::message_of([&] { rig.fit({.max_epochs = 1}, batches(1)); }); };
  SECTION("after training") {
    rig.script.train_end = [](RunContext& run) { run.log("late", 1); };
    CHECK_THAT(refusal(), ContainsSubstring("'late' cannot be logged in on_train_end"));
  }
  SECTION("a step value outside a step") {
    rig.script.epoch_end = [](RunContext& run) { run.log("x", 1, {.on_step = true}); };
    CHECK_THAT(refusal(), ContainsSubstring("on_step = true in on_train_epoch_end"));
  }
  SECTION("for neither step nor epoch") {
    log_in_step(rig, [&](std::int64_t) { rig.model.log("x", 1, {.on_step = false}); });
    CHECK_THAT(refusal(), ContainsSubstring("neither on_step nor on_epoch in training_step"));
  }
  SECTION("several values, under a name that must not steer the terminal") {
    log_in_step(rig, [&](std::int64_t) { rig.model.log("x\x1b[2J", torch::ones({2, 3})); });
    CHECK_THAT(refusal(), ContainsSubstring(R"('x\x1b[2J' must be a single value, got shape [2, 3])"));
  }
  SECTION("an undefined tensor") {
    log_in_step(rig, [&](std::int64_t) { rig.model.log("x", torch::Tensor{}); });
    CHECK_THAT(refusal(), ContainsSubstring("an undefined tensor"));
  }
}

TEST_CASE("a nested module logs too, a copy does not, and outside a run nothing does", "[loops]") {
  Rig rig;
  const auto nested = rig.model.register_module("nested", std::make_shared<support::Line>());
  log_in_step(rig, [&](std::int64_t) {
    nested->log("nested", 1);
    support::Line{*nested}.log("copy", 1);
    CHECK(&nested->context() == &rig.model.context());
  });
  nested->log("early", 1);
  CHECK(rig.fit({.limit_val_batches = 0, .max_epochs = 1}, batches(1)).metrics == Metrics{{"nested", 1}});
  CHECK(nested->device() == torch::kCPU);
}

TEST_CASE("logging never reads a value that is on a device", "[loops]") {
  // A meta tensor has no value, so any attempt to read it throws.
  const auto value = torch::empty({}, torch::kMeta);
  fulmen::detail::Logbook logbook;
  for (int step = 0; step < 3; ++step) logbook.log("x", value, {.on_epoch = true});
  CHECK_THROWS_AS(logbook.metrics(), c10::Error);
}

TEST_CASE("values that stay on a device reduce as those on the CPU do", "[loops]") {
  using fulmen::detail::Number;
  const auto [reduction, expected] = GENERATE(table<Reduction, double>(
      {{Reduction::mean, (2 + 10 + 12) / 6.0}, {Reduction::sum, 11}, {Reduction::min, 2}, {Reduction::max, 5}}));
  fulmen::detail::Total total{reduction};
  total.add(Number::deferred(torch::tensor({2.0F})), 1);
  total.add(5, 2);
  total.add(Number::deferred(torch::tensor(4)), 3);
  CHECK(total.result() == expected);
}

TEST_CASE("losses on a device are checked in bulk, and the warning still names the step", "[loops]") {
  const support::Warnings warnings;
  fulmen::detail::LossWatch watch;
  for (std::int64_t step = 0; step < 64; ++step) {
    CHECK(warnings.messages().empty());
    watch.defer(torch::tensor(1.0F) / (step < 7 ? 1 : 0), {step, 0, step});
  }
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("inf at step 7"));
}

}  // namespace

}  // namespace logging_test
