// The savers of a run agree on its folder and its files, and save in any loop.

#include "support/pch.hpp"

#include <csignal>

#include <fulmen/formats/torch/torch_writer.hpp>

#include "learner.hpp"
#include "support/files.hpp"
#include "support/one_weight.hpp"
#include "support/temp_dir.hpp"
#include "support/working_folder.hpp"

namespace savers_test {

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using namespace hardening;
using Catch::Matchers::ContainsSubstring;
using support::names_in;
using Names = std::set<std::string>;

struct Fixture : Setup {
  support::TempDir dir;
  support::Warnings warnings;
};

TEST_CASE_METHOD(Fixture, "ModelCheckpoint saves in a loop without epochs", "[hardening]") {
  model.validating = [&] { model.log("val_loss", std::abs(model.context().global_step() - 30)); };
  auto own = trainer({});
  SECTION("whenever the steps have doubled") {
    save({.dirpath = dir.path(), .filename = "{step}", .save_top_k = -1});
    auto run = own.start(model);
    for (int step = 0; step < 450; ++step) run.step(held_out[0]);
    CHECK(names_in(dir.path()) == Names{"step=100.ckpt", "step=200.ckpt", "step=400.ckpt"});
  }
  SECTION("after each validation") {
    save({.dirpath = dir.path(), .filename = "{step}", .monitor = "val_loss", .save_last = true});
    auto run = own.start(model);
    for (int step = 1; step <= 50; ++step) {
      run.step(held_out[0]);
      if (step % 10 == 0) run.validate(held_out);
    }
    CHECK(names_in(dir.path()) == Names{"last.ckpt", "step=30.ckpt"});
    CHECK(read_checkpoint(dir / "last.ckpt").at("global_step").as<int>() == 50);
  }
  SECTION("and again if an epoch ends there") {
    save({.dirpath = dir.path()});
    auto run = own.start(model);
    run.step(held_out[0]);
    run.validate(held_out);
    run.end_epoch();
    Setup resumed;
    auto again = resumed.trainer({});
    auto later = again.start(resumed.model, {.ckpt_path = latest_checkpoint(dir.path())});
    later.step(held_out[0]);
    CHECK(later.current_epoch() == 1);
  }
}

TEST_CASE_METHOD(Fixture, "Savers that are given no path follow the run's folder", "[hardening]") {
  const support::WorkingFolder inside{dir.path()};
  const bool signals = GENERATE(false, true);
  on_signal.emplace();
  on_exception.emplace();
  model.validating = [&] { model.log("val_loss", 1); };
  save({.dirpath = "best", .monitor = "val_loss"});
  save({.dirpath = "runs/a"});
  model.after_backward = [&] {
    if (model.steps_begun == 19 && signals) std::raise(SIGTERM);
    if (model.steps_begun == 20) throw Killed{};
  };
  support::message_of<Killed>([&] { fit({}); });
  CHECK(names_in(".") == Names{"best", "runs"});
  CHECK(latest_checkpoint("runs/a") == fs::path{"runs/a"} / (signals ? "interrupted.ckpt" : "exception.ckpt"));
  CHECK(read_checkpoint(*latest_checkpoint("runs/a")).at("global_step").as<int>() == 19);
}

TEST_CASE_METHOD(Fixture, "latest_checkpoint does not guess", "[hardening]") {
  save({.dirpath = dir.path(), .filename = "{step}"});
  fit({.max_epochs = 2});
  SECTION("between two runs") {
    fit({.max_epochs = 1});
    CHECK_THROWS_WITH(latest_checkpoint(dir.path()), ContainsSubstring("2 runs") &&
                                                         ContainsSubstring("step=10.ckpt (step 10)") &&
                                                         ContainsSubstring("step=20.ckpt (step 20)"));
  }
  SECTION("that a damaged file means to start anew") {
    fs::resize_file(dir / "step=20.ckpt", 100);
    CHECK_THROWS_WITH(latest_checkpoint(dir.path()),
                      ContainsSubstring("step=20.ckpt") && ContainsSubstring("To start anew"));
  }
  SECTION("that a file of a later release does not matter") {
    fulmen::detail::write_torch_files({dir / "later.ckpt"}, {{"fulmen_format_version", checkpoint_format_version + 1}});
    CHECK_THROWS_WITH(latest_checkpoint(dir.path()), ContainsSubstring("Upgrade fulmen"));
  }
}

TEST_CASE_METHOD(Fixture, "A restart carries on all savers, whichever has the latest file", "[hardening]") {
  const auto prepare = [&](Setup& setup, const fs::path& root) {
    setup.model.validating = [&model = setup.model] {
      model.log("val_loss", std::abs(model.context().global_step() - 30));
    };
    setup.save({.dirpath = root / "periodic",
                .every_n_train_steps = 7,
                .filename = "{step}",
                .monitor = "step",
                .save_top_k = 2});
    setup.save({.dirpath = root / "best",
                .filename = "{step}",
                .monitor = "val_loss",
                .restore_best_weights = true,
                .save_top_k = 2});
  };
  Setup unbroken;
  prepare(unbroken, dir / "unbroken");
  unbroken.fit({.max_epochs = 5});
  prepare(*this, dir.path());
  watcher.kills_at = GENERATE(23, 32, 41);
  CHECK_THROWS_AS(fit({.max_epochs = 5}), Killed);
  Setup resumed;
  prepare(resumed, dir.path());
  resumed.fit({.max_epochs = 5}, latest_checkpoint(dir / "periodic"));
  CHECK(flat(resumed.model).equal(flat(unbroken.model)));
  CHECK(names_in(dir / "periodic") == Names{"step=42.ckpt", "step=49.ckpt"});
  CHECK(names_in(dir / "best") == Names{"step=20.ckpt", "step=30.ckpt"});
  CHECK(latest_checkpoint(dir / "periodic") == dir / "periodic/step=49.ckpt");
  CHECK(support::warnings().empty());
}

TEST_CASE_METHOD(Fixture, "Runs that share two folders never wait for each other", "[hardening]") {
  // On one thread, waiting would never end.
  Setup other;
  for (const char* folder : {"a", "b"})
    save({.dirpath = dir / folder, .every_n_train_steps = 1, .in_background = true});
  for (const char* folder : {"b", "a"})
    other.save({.dirpath = dir / folder, .every_n_train_steps = 1, .in_background = true});
  auto first_trainer = trainer({.on_non_finite = NonFinite::warn});
  auto second_trainer = other.trainer({.on_non_finite = NonFinite::warn});
  auto first = first_trainer.start(model);
  auto second = second_trainer.start(other.model);
  for (int step = 1; step <= 6; ++step) {
    if (step == 4) std::get<0>(held_out[0]).fill_(NAN);
    first.step(held_out[0]);
    second.step(held_out[0]);
  }
  first.finish();
  second.finish();
  for (const char* folder : {"a", "b"})
    CHECK(names_in(dir / folder) == Names{"epoch=0-step=3.ckpt", "epoch=0-step=3-v1.ckpt"});
}

TEST_CASE_METHOD(Fixture, "A checkpoint does not grow with the files that are kept", "[hardening]") {
  save({.dirpath = dir.path(), .every_n_train_steps = 1, .filename = "{step}", .save_top_k = -1});
  fit({.max_steps = 91});
  CHECK(file_size(dir / "step=91.ckpt") < file_size(dir / "step=11.ckpt") + 200);
  fit({.max_steps = 92}, latest_checkpoint(dir.path()));
  CHECK(saver->best_k_models().size() == 92);
}

TEST_CASE("A large dictionary finds its own entries after a copy or a move", "[hardening]") {
  State first;
  for (int i = 0; i < 200; ++i) first[std::to_string(i)] = State{{"value", i}};
  State copy = first;
  copy["7"] = -1;
  copy["new"] = -2;
  const State moved = std::move(copy);
  CHECK(first.at("7").at("value").as<int>() == 7);
  CHECK_FALSE(first.contains("new"));
  CHECK(moved.at("7").as<int>() == -1);
  CHECK(moved.dict().back().first == "new");
  first = first.at("199");
  CHECK(first.at("value").as<int>() == 199);
  CHECK_FALSE(first.contains("7"));
}

}  // namespace

}  // namespace savers_test
