#include "support/pch.hpp"

#include <chrono>
#include <cmath>
#include <thread>

#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/protocol/load_module.hpp>
#include <fulmen/trainer.hpp>

#include "support/files.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace model_checkpoint_test {

namespace {

namespace fs = std::filesystem;
using support::names_in;
using support::read_bytes;
using support::write_bytes;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using fulmen::ModelCheckpoint;
using fulmen::ModelCheckpointOptions;
using fulmen::TrainerOptions;
using Names = std::set<std::string>;

/// Its one weight counts the updates, and its validation scores are given in advance, by that count.
struct Counter : fulmen::Module {
  torch::nn::Embedding table = register_module(
      "table", torch::nn::Embedding::from_pretrained(
                   torch::zeros({1, 1}), torch::nn::EmbeddingFromPretrainedOptions{}.freeze(false).sparse(true)));
  std::map<int, double> scores;
  std::optional<int> slow_step;
  std::optional<int> failing_save;
  std::optional<int> final_weight;
  int saves = 0;

  [[nodiscard]] int updates() const { return table->weight.item<int>(); }

  torch::Tensor training_step(const torch::Tensor& batch) {
    if (updates() + 1 == slow_step) std::this_thread::sleep_for(2ms);
    log("train/size", updates());
    return table(batch).neg().sum();
  }
  void validation_step(const torch::Tensor& /*batch*/) {
    log("val_loss", scores.contains(updates()) ? scores.at(updates()) : updates());
  }
  auto configure_optimizers() { return torch::optim::SGD{parameters(), 1.0}; }
  void on_train_end() {
    if (final_weight) table->weight.detach().fill_(*final_weight);
  }
  void on_save_checkpoint(fulmen::State& checkpoint) {
    if (++saves == failing_save) checkpoint["unwritable"] = torch::empty({1}, torch::kMeta);
  }
};

int updates_in(const fs::path& path) { return fulmen::load_from_checkpoint<Counter>(path).updates(); }

/// Epochs have 4 batches.
struct Fixture {
  support::TempDir dir;
  support::Warnings warnings;
  Counter model;
  ModelCheckpoint checkpoints;
  std::vector<torch::Tensor> data = std::vector(4, torch::zeros({1}, torch::kLong));

  Names fit(const TrainerOptions& options, ModelCheckpointOptions saving, const std::optional<fs::path>& from = {}) {
    if (saving.dirpath == ModelCheckpointOptions{}.dirpath) saving.dirpath = dir.path();
    checkpoints = ModelCheckpoint{saving};
    fulmen::Trainer<>{options}.with(std::ref(checkpoints)).fit(model, data, data, {.ckpt_path = from});
    return fs::exists(saving.dirpath) ? names_in(saving.dirpath) : Names{};
  }
};

TEST_CASE_METHOD(Fixture, "By default the newest epoch is kept", "[checkpoint]") {
  CHECK(fit({.max_epochs = 3}, {}) == Names{"epoch=2-step=12.ckpt"});
  CHECK(model.saves == 3);
  CHECK(updates_in(checkpoints.best_model_path()) == 12);
  CHECK_FALSE(checkpoints.best_model_score());
  CHECK(checkpoints.last_model_path().empty());
}

TEST_CASE_METHOD(Fixture, "The best files are kept, and last.ckpt is never stale", "[checkpoint]") {
  const double sign = GENERATE(1, -1);
  model.scores = {{4, NAN}, {8, 3 * sign}, {12, 1 * sign}, {16, 2 * sign}, {20, 2 * sign}, {24, NAN}};
  const auto mode = sign > 0 ? fulmen::Mode::min : fulmen::Mode::max;
  CHECK(fit({.max_steps = 26},
            {.filename = "{epoch}", .mode = mode, .monitor = "val_loss", .save_last = true, .save_top_k = 2}) ==
        Names{"epoch=2.ckpt", "epoch=3.ckpt", "last.ckpt"});
  CHECK(checkpoints.best_model_score() == sign);
  CHECK(checkpoints.best_k_models().at(1).path == dir / "epoch=3.ckpt");
  CHECK(updates_in(checkpoints.best_model_path()) == 12);
  CHECK(updates_in(checkpoints.last_model_path()) == 26);
}

TEST_CASE_METHOD(Fixture, "last.ckpt holds what changed after the last interval", "[checkpoint]") {
  model.final_weight = 77;  // as weight averaging does
  fit({.max_epochs = 2}, {.save_last = true});
  CHECK(updates_in(checkpoints.last_model_path()) == 77);
}

TEST_CASE_METHOD(Fixture, "The best file can be evaluated, which leaves the record alone", "[checkpoint]") {
  model.scores = {{4, 0.5}};
  auto trainer = fulmen::Trainer<>{{.max_epochs = 3}}.with(
      fulmen::ModelCheckpoint{{.dirpath = dir.path(), .monitor = "val_loss", .save_last = true, .save_top_k = 2}});
  trainer.fit(model, data, data, {.ckpt_path = fulmen::latest_checkpoint(dir.path())});

  const auto& saved = fulmen::callback<fulmen::ModelCheckpoint>(trainer);
  const auto metrics = trainer.validate(model, data, {.ckpt_path = saved.best_model_path()});
  CHECK(metrics.at("val_loss") == 0.5);
  CHECK(model.updates() == 4);
  CHECK(saved.best_k_models().size() == 2);
  CHECK(names_in(dir.path()) == Names{"epoch=0-step=4.ckpt", "epoch=1-step=8.ckpt", "last.ckpt"});
}

TEST_CASE_METHOD(Fixture, "Each interval saves when it is due", "[checkpoint]") {
  ModelCheckpointOptions all{.auto_insert_metric_name = false, .filename = "{step}", .save_top_k = -1};
  SECTION("epochs") {
    all.every_n_epochs = 2;
    CHECK(fit({.max_epochs = 5}, all) == Names{"8.ckpt", "16.ckpt"});
  }
  SECTION("validations, and the epoch's end") {
    CHECK(fit({.max_epochs = 2, .val_check_interval = 3}, all) == Names{"3.ckpt", "4.ckpt", "7.ckpt", "8.ckpt"});
  }
  SECTION("updates, once each") {
    all.every_n_train_steps = 2;
    CHECK(fit({.accumulate_grad_batches = 3, .max_epochs = 3}, all) == Names{"2.ckpt", "4.ckpt", "6.ckpt"});
    CHECK(model.saves == 3);
  }
  SECTION("time") {
    all.train_time_interval = 1h;
    CHECK(fit({.max_epochs = 2}, all).empty());
    all.train_time_interval = 1ms;
    model.slow_step = 8 + 3;
    CHECK(fit({.max_epochs = 1}, all).contains("3.ckpt"));
  }
  SECTION("never in a fast_dev_run") {
    all.save_last = true;
    CHECK(fit({.fast_dev_run = 2}, all).empty());
  }
}

TEST_CASE_METHOD(Fixture, "A file is ranked by a value of its own weights", "[checkpoint]") {
  ModelCheckpointOptions all{.filename = "{step}-{val_loss}", .monitor = "val_loss", .save_top_k = -1};
  SECTION("not by the validation before a stop") {
    CHECK(fit({.max_steps = 6}, all) == Names{"step=4-val_loss=4.ckpt"});
  }
  SECTION("a save waits for the next validation") {
    all.every_n_train_steps = 3;
    CHECK(fit({.max_epochs = 2, .val_check_interval = 2}, all) ==
          Names{"step=4-val_loss=4.ckpt", "step=6-val_loss=6.ckpt"});
  }
  SECTION("epochs without validation are passed over") {
    CHECK(fit({.check_val_every_n_epoch = 2, .max_epochs = 3}, all) == Names{"step=8-val_loss=8.ckpt"});
  }
  SECTION("a training value needs no waiting") {
    CHECK(fit({.max_steps = 7}, {.every_n_train_steps = 3,
                                 .filename = "{train/size:04.1f} {step:03d} {val_loss}.ckpt",
                                 .monitor = "train/size"}) == Names{"train_size=02.0 step=003 val_loss=nan.ckpt"});
  }
  SECTION("the step itself keeps the newest") {
    CHECK(
        fit({.max_epochs = 3}, {.filename = "{step}", .mode = fulmen::Mode::max, .monitor = "step", .save_top_k = 2}) ==
        Names{"step=8.ckpt", "step=12.ckpt"});
  }
  SECTION("no value in time is a warning") {
    CHECK(fit({.max_steps = 2}, all).empty());
    CHECK_THAT(support::Warnings::messages().at(0), ContainsSubstring("kept no best file"));
  }
}

TEST_CASE_METHOD(Fixture, "Only its own files are replaced or deleted", "[checkpoint]") {
  for (const char* name : {"best.ckpt", "last.ckpt"}) write_bytes(dir / name, "another run's");
  const ModelCheckpointOptions options{.filename = "best", .save_last = true};
  const Names expected{"best.ckpt", "best-v1.ckpt", "last.ckpt", "last-v1.ckpt"};
  CHECK(fit({.max_epochs = 3}, options) == expected);
  CHECK(fit({.max_epochs = 5}, options, dir / "last-v1.ckpt") == expected);
  for (const char* name : {"best.ckpt", "last.ckpt"}) CHECK(read_bytes(dir / name) == "another run's");
  for (const char* name : {"best-v1.ckpt", "last-v1.ckpt"}) CHECK(updates_in(dir / name) == 20);
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages()[0], ContainsSubstring("another run's last.ckpt"));
}

TEST_CASE_METHOD(Fixture, "A resumed run carries its ranking on", "[checkpoint]") {
  model.scores = {{4, 1}, {8, 3}, {12, 2}, {16, 5}};
  ModelCheckpointOptions options{.filename = "{epoch}", .monitor = "val_loss", .save_last = true, .save_top_k = 2};
  const Names before = fit({.max_epochs = 2}, options);
  SECTION("in the same folder") {
    CHECK(fit({.max_epochs = 4}, options, dir / "last.ckpt") == Names{"epoch=0.ckpt", "epoch=2.ckpt", "last.ckpt"});
    CHECK(checkpoints.best_model_path() == dir / "epoch=0.ckpt");
  }
  SECTION("with the file that it resumed from") {
    CHECK_FALSE(fit({.max_epochs = 4}, options, dir / "epoch=1.ckpt").contains("epoch=1.ckpt"));
    CHECK(checkpoints.best_k_models().at(1).path == dir / "epoch=2.ckpt");
  }
  SECTION("without files that are gone") {
    fs::remove(dir / "epoch=0.ckpt");
    fit({.max_epochs = 4}, options, dir / "last.ckpt");
    CHECK(checkpoints.best_model_path() == dir / "epoch=2.ckpt");
  }
  SECTION("but not into another folder") {
    const support::TempDir other;
    write_bytes(other / "epoch=1.ckpt", "another run's");
    options.dirpath = other.path();
    CHECK(fit({.max_epochs = 4}, options, dir / "last.ckpt") ==
          Names{"epoch=1.ckpt", "epoch=2.ckpt", "epoch=3.ckpt", "last.ckpt"});
    CHECK(names_in(dir.path()) == before);
  }
}

TEST_CASE_METHOD(Fixture, "A stop inside a window of sparse gradients resumes", "[checkpoint]") {
  auto trainer = fulmen::Trainer<>{{.accumulate_grad_batches = 4}}.with(std::ref(checkpoints));
  checkpoints = ModelCheckpoint{{.dirpath = dir.path()}};
  {
    auto run = trainer.start(model);
    run.step(torch::zeros({5}, torch::kLong));
    run.save_checkpoint(dir / "open.ckpt");
  }
  Counter resumed;
  auto run = trainer.start(resumed, {.ckpt_path = dir / "open.ckpt"});
  CHECK(resumed.table->weight.grad().is_sparse());
  for (int batch = 0; batch < 3; ++batch) run.step(data[0]);
  CHECK(resumed.updates() == (5 + 1 + 1 + 1) / 4);
}

TEST_CASE_METHOD(Fixture, "A failed save leaves the earlier file and the record", "[checkpoint]") {
  model.scores = {{4, 2}, {8, 1}};
  model.failing_save = 2;
  CHECK_THROWS_AS(fit({.max_epochs = 3}, {.monitor = "val_loss"}), fulmen::IoError);
  CHECK(names_in(dir.path()) == Names{"epoch=0-step=4.ckpt"});
  CHECK(checkpoints.best_model_score() == 2);
  CHECK(updates_in(checkpoints.best_model_path()) == 4);
}

TEST_CASE_METHOD(Fixture, "Mistakes in saving are named early", "[checkpoint]") {
  write_bytes(dir / "file", "");
  CHECK_THROWS_AS(fit({.max_epochs = 1}, {.dirpath = dir / "file"}), fulmen::IoError);
  CHECK(model.updates() == 0);
  CHECK_THROWS_WITH(fit({.max_epochs = 9}, {.monitor = "val_los"}),
                    ContainsSubstring("'val_los' is not logged") && ContainsSubstring("train/size, val_loss"));
  CHECK(model.updates() == 4);

  CHECK_THROWS_WITH(ModelCheckpoint({.every_n_epochs = 0}), ContainsSubstring("every_n_epochs must be at least 1"));
  CHECK_THROWS_WITH(ModelCheckpoint({.every_n_epochs = 1, .train_time_interval = 1s}), ContainsSubstring("exclude"));
  CHECK_THROWS_WITH(ModelCheckpoint({.save_top_k = 2}), ContainsSubstring("needs a monitor"));
  for (const char* filename : {"", "{epoch", "epoch}", "{}", "{{a}}", "../a", "{step:.2f}", "{loss:d}"}) {
    CAPTURE(filename);
    CHECK_THROWS_WITH(ModelCheckpoint({.filename = filename}), ContainsSubstring("filename must be a template"));
  }
}

}  // namespace

}  // namespace model_checkpoint_test
