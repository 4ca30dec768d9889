// What a program leaves out gives no worse model.

#include "support/pch.hpp"

#include <fulmen/metrics.hpp>

#include "learner.hpp"
#include "support/files.hpp"
#include "support/one_weight.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"

namespace defaults_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using namespace hardening;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

struct Fixture : Setup {
  support::TempDir dir;
  support::Warnings warnings;
};

torch::Tensor validation_rows() { return random_split(torch::arange(1000), {0.9, 0.1})[1]; }

TEST_CASE("Without a seed, every process splits alike, also after a resume", "[hardening]") {
  if (support::is_rank()) {
    const fs::path file = support::job_folder() / "run.ckpt";
    const torch::Tensor first = validation_rows();
    support::Bench bench;
    auto trainer = bench.trainer({});
    trainer.start(bench.model, {.ckpt_path = exists(file) ? std::optional{file} : std::nullopt}).save_checkpoint(file);
    CHECK(validation_rows().equal(first));
    save_weights({{"rows", first}}, support::job_folder() / support::scenario());
    return;
  }
  support::Job job;
  for (const char* start : {"first.pt", "second.pt"}) job.pass(1, start);
  const torch::Tensor rows = read_weights(job.folder() / "first.pt")["rows"];
  CHECK(read_weights(job.folder() / "second.pt")["rows"].equal(rows));
  CHECK(rows.min().item<int>() < 100);
}

TEST_CASE("A program's seed chooses the split", "[hardening]") {
  // The seed is the generator's first 64 bits, which MT19937 gives for 42 as these two words.
  const torch::Tensor expected =
      random_split(torch::arange(1000), {0.9, 0.1}, {.seed = (1608637542ULL << 32U) | 3421126067ULL})[1];
  seed_everything(42);
  CHECK(validation_rows().equal(expected));
  torch::manual_seed(42);
  CHECK(validation_rows().equal(expected));
}

TEST_CASE_METHOD(Fixture, "A resume refuses another split, and tells how to get the earlier one", "[hardening]") {
  seed_everything(42);
  const torch::Tensor first = validation_rows();
  save({.dirpath = dir.path()});
  fit({.max_epochs = 1});
  const bool has_grown = GENERATE(false, true);
  seed_everything(has_grown ? 42 : 43);
  static_cast<void>(random_split(torch::arange(has_grown ? 1010 : 1000), {0.9, 0.1}));
  constexpr std::uint64_t seed = (1608637542ULL << 32U) | 3421126067ULL;
  Setup resumed;
  CHECK_THROWS_WITH(resumed.fit({.max_epochs = 2}, latest_checkpoint(dir.path())),
                    ContainsSubstring(fmt::format("the same 1000 rows and {{.seed = {}U}}", seed)));
  CHECK(random_split(torch::arange(1000), {0.9, 0.1}, {.seed = seed})[1].equal(first));
  CHECK_NOTHROW(resumed.fit({.max_epochs = 2}, latest_checkpoint(dir.path())));
}

TEST_CASE_METHOD(Fixture, "A hook draws at a resume what it drew at the first start", "[hardening]") {
  std::vector<torch::Tensor> splits;
  Setup resumed;
  model.dropout = 0.5;
  model.starting = resumed.model.starting = [&] { splits.push_back(validation_rows()); };
  save({.dirpath = dir.path()});
  seed_everything(5);
  fit({.max_epochs = 1});
  seed_everything(5);
  resumed.fit({.max_epochs = 2}, latest_checkpoint(dir.path()));
  CHECK(splits.at(1).equal(splits.at(0)));
}

TEST_CASE_METHOD(Fixture, "Each fit on a loader without a seed has a new order", "[hardening]") {
  const auto order_of = [&](TensorLoader<Batch> loader) {
    trainer({.max_epochs = 1}).fit(model, loader, held_out);
    return std::exchange(model.rows, {});
  };
  const TensorLoader unseeded{data, {.batch_size = 4, .shuffle = true}};
  const std::vector<float> first = order_of(unseeded);
  const std::vector<float> second = order_of(unseeded);
  CHECK(first == order_of(TensorLoader{data, {.batch_size = 4, .seed = unseeded.seed(), .shuffle = true}}));
  CHECK(second != first);
  CHECK(std::ranges::is_permutation(second, first));
  seed_everything(1);
  CHECK(order_of(unseeded) == first);
  CHECK(order_of(loader()) == order_of(loader()));
}

TEST_CASE_METHOD(Fixture, "A schedule that may be sized in updates needs its interval", "[hardening]") {
  using namespace optim;
  model.schedule = GENERATE(AnySchedule{WarmupCosineLR{{.total_steps = 100, .warmup_steps = 10}}},
                            AnySchedule{OneCycleLR{{.max_lr = 0.1, .total_steps = 100}}},
                            AnySchedule{CosineAnnealingLR{{.t_max = 90}}}, AnySchedule{LinearLR{{.total_iters = 50}}});
  CHECK_THROWS_WITH(fit({.max_steps = 90}), ContainsSubstring("{.interval = Interval::step}"));
  CHECK_THROWS_AS(fit({.max_epochs = 9}), MisconfigurationError);
  CHECK(model.steps_begun == 0);
  model.scheduling.interval = GENERATE(Interval::step, Interval::epoch);
  CHECK(fit({.max_steps = 9}).global_step == 9);
}

TEST_CASE_METHOD(Fixture, "A stock metric knows which way is better, also after a resume", "[hardening]") {
  const auto prepare = [&](Setup& setup) {
    setup.model.validating = [&model = setup.model] {
      const std::array hits{1, 2, 4, 3, 3, 3, 3};
      const int right = hits.at(model.context().current_epoch());
      model.log("val_x", metrics::accuracy(torch::arange(4).lt(right).to(torch::kLong), torch::ones(4, torch::kLong)));
    };
    setup.model.schedule = optim::ReduceLROnPlateau{{.factor = 0.5, .patience = 0}};
    setup.model.scheduling.monitor = "val_x";
    setup.early_stopping.emplace(EarlyStoppingOptions{.monitor = "val_x", .patience = 2});
    setup.save({.dirpath = dir.path(), .filename = "{epoch}", .monitor = "val_x", .save_last = true});
  };
  prepare(*this);
  fit({.max_epochs = GENERATE(2, 4)});
  Setup resumed;
  prepare(resumed);
  CHECK(resumed.fit({.max_epochs = 7}, dir / "last.ckpt").current_epoch == 5);
  CHECK(resumed.saver->best_model_path() == dir / "epoch=2.ckpt");
  CHECK(resumed.saver->best_model_score() == 1);
  CHECK(resumed.watcher.rates.back() == 0.005);
}

TEST_CASE_METHOD(Fixture, "A plain number that is named as a score needs its mode", "[hardening]") {
  const std::string name =
      GENERATE("val_acc", "eval/Reward", "valAcc1", "mean_rewards", "val_mAP", "val_loss", "acc_error", "accrued");
  model.validating = [&] { model.log(name, 0.5); };
  GENERATE(false, true) ? save({.dirpath = dir.path(), .monitor = name})
                        : void(early_stopping.emplace(EarlyStoppingOptions{.monitor = name}));
  const bool is_doubtful = name != "val_loss" && name != "acc_error" && name != "accrued";
  CHECK_THAT(support::message_of([&] { fit({.max_epochs = 1}); }),
             ContainsSubstring(is_doubtful ? "{.mode = Mode::max}" : "nothing was thrown"));
}

TEST_CASE_METHOD(Fixture, "An exponential average has no bias toward the start, and can be used between steps",
                 "[hardening]") {
  const bool as_lightning = GENERATE(false, true);
  model.sgd = {.lr = 0.1};
  const torch::Tensor weight = model.last->bias.detach().zero_();
  model.in_step = [&](const torch::Tensor& /*loss*/) { return (model.last->bias - 1).square().sum(); };
  averaging.emplace(WeightAveragingOptions{.decay = 0.999});
  auto own = trainer({.lightning_compatible = as_lightning});
  auto run = own.start(model);
  for (int step = 0; step < 2; ++step) run.step(held_out[0]);
  {
    const auto averaged = averaging->use_average();
    run.validate(held_out);
    CHECK_THAT(weight.item<double>(), WithinAbs(as_lightning ? 0.20016 : 0.28, 1e-6));  // of 0.2 and 0.36
    CHECK_THROWS_WITH(run.step(held_out[0]), ContainsSubstring("use_average"));
  }
  CHECK_THAT(weight.item<double>(), WithinAbs(0.36, 1e-6));
  for (int step = 2; step < 300; ++step) run.step(held_out[0]);
  run.finish();
  CHECK_THAT(weight.item<double>(), WithinAbs(as_lightning ? 0.4045 : 1, 1e-3));
}

TEST_CASE_METHOD(Fixture, "An average by epochs is scored as its checkpoint holds it", "[hardening]") {
  averaging.emplace(WeightAveragingOptions{.interval = Interval::epoch});
  model.validating = [&] { model.log("bias", model.last->bias); };
  save({.dirpath = dir.path(), .monitor = "bias", .save_top_k = 3});
  fit({.max_epochs = 3});
  REQUIRE(saver->best_k_models().size() == 3);
  for (const auto& [path, score] : saver->best_k_models())
    CHECK(read_weights(path)["last.bias"].item<double>() == score);
}

TEST_CASE_METHOD(Fixture, "EarlyStopping counts each validation of a loop of one's own", "[hardening]") {
  model.validating = [&] { model.log("val_loss", 1); };
  early_stopping.emplace(EarlyStoppingOptions{.monitor = "val_loss"});
  auto own = trainer({.max_epochs = GENERATE(std::optional<Count>{}, std::optional<Count>{100})});
  auto run = own.start(model);
  run.step(held_out[0]);
  run.end_epoch(held_out);
  int validations = 0;
  for (; validations < 20 && !run.should_stop(); ++validations) {
    run.step(held_out[0]);
    run.validate(held_out);
  }
  CHECK(validations == 3);
  CHECK(run.stop_reason() == StopReason::early_stopping);
}

TEST_CASE_METHOD(Fixture, "AUROC leaves out a class that it cannot rank, except as in Lightning", "[hardening]") {
  const torch::Tensor labels = torch::tensor({0, 1, 0, 1});
  const torch::Tensor scores = torch::one_hot(labels, 3).to(torch::kFloat);
  CHECK(metrics::auroc(scores, labels, {.average = metrics::Average::weighted}).value() == 1);
  CHECK(metrics::auroc(scores, labels, {.average = metrics::Average::none})
            .compute()
            .nan_to_num(7)
            .equal(torch::tensor({1.0, 1.0, 7.0}, torch::kDouble)));
  CHECK(std::isnan(metrics::auroc(scores, labels * 0).value()));
  model.validating = [&] { model.log("area", metrics::auroc(scores, labels)); };
  CHECK(fit({.max_epochs = 1}).metrics.at("area") == 1);
  CHECK(fit({.lightning_compatible = true, .max_epochs = 1}).metrics.at("area") == 2.0 / 3);
}

}  // namespace

}  // namespace defaults_test
