// Checkpoints and logs survive bad batches, other runs, kills and a change of folder.

#include "support/pch.hpp"

#include <barrier>
#include <csignal>
#include <thread>

#include <sys/resource.h>
#include <unistd.h>

#include <fulmen/loggers/csv/csv_writer.hpp>

#include "support/files.hpp"
#include "support/logs.hpp"
#include "support/one_weight.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"
#include "support/working_folder.hpp"

namespace lost_work_test {

namespace {

namespace fs = std::filesystem;
using support::names_in;
using support::read_bytes;
using support::write_bytes;
using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using support::Bench;
using Names = std::set<std::string>;

struct Fixture : Bench {
  support::TempDir dir;
  support::Warnings warnings;
};

/// Ends a fit as a kill would, with no further save.
struct Killed : std::exception {};

void kill_after(Bench& bench, std::int64_t step) {
  bench.meddler.ending_batch = [step](RunContext& run) {
    if (run.global_step() == step) throw Killed{};
  };
}

TEST_CASE_METHOD(Fixture, "Weights that are not finite replace no good ones, and are not resumed from", "[hardening]") {
  data.assign(30, 1.0);
  data[14] = GENERATE(NAN, HUGE_VAL);
  save({.dirpath = dir.path(), .every_n_train_steps = 5, .filename = "{step}", .save_last = true});
  fit({.max_epochs = 1, .on_non_finite = NonFinite::warn});
  CHECK(names_in(dir.path()) == Names{"last.ckpt", "step=10.ckpt"});
  CHECK_THAT(support::warnings(), ContainsSubstring("saves nothing while the weight 'weight' is not finite"));

  Bench own;
  auto trainer = own.trainer({.on_non_finite = NonFinite::warn});
  auto run = trainer.start(own.model, {.ckpt_path = dir / "last.ckpt"});
  CHECK_THAT(own.model.weight.item<double>(), WithinAbs(-1, 1e-6));
  run.step(data[14]);
  for (const char* name : {"last.ckpt", "new.ckpt"}) run.save_checkpoint(dir / name);
  CHECK(names_in(dir.path()) == Names{"last.ckpt", "last.ckpt.not_finite", "new.ckpt", "step=10.ckpt"});
  CHECK(read_checkpoint(latest_checkpoint(dir.path()).value()).at("global_step").as<int>() == 10);
}

TEST_CASE_METHOD(Fixture, "Weights that hold infinity by design are saved", "[hardening]") {
  model.second.detach().fill_(-HUGE_VAL);
  if (GENERATE(false, true)) {
    model.ending_epoch = [&] { model.seen.fill_(-HUGE_VAL); };  // a mask
  } else {
    model.starting = [&] { model.seen.fill_(HUGE_VAL); };
  }
  save({.dirpath = dir.path()});
  fit({.max_epochs = 1});
  CHECK(latest_checkpoint(dir.path()) == dir / "epoch=0-step=4.ckpt");
}

TEST_CASE_METHOD(Fixture, "on_non_finite skips the update of a bad batch, or ends the fit", "[hardening]") {
  const bool stops = GENERATE(false, true);
  data[2] = NAN;
  const FitResult result = fit({.max_epochs = 2, .on_non_finite = stops ? NonFinite::stop : NonFinite::skip});
  CHECK(result.stop_reason == (stops ? StopReason::non_finite : StopReason::max_epochs));
  CHECK_THAT(model.weight.item<double>(), WithinAbs(stops ? -0.2 : -0.6, 1e-6));
  CHECK(model.seen.item<double>() == (stops ? 2 : 6));
}

TEST_CASE_METHOD(Fixture, "Runs that share a dirpath at the same time keep their own files", "[hardening]") {
  std::barrier in_step{2};
  std::array<Bench, 2> runs;
  set_warning_sink([](std::string_view) {});
  {
    std::vector<std::jthread> threads;
    for (Bench& run : runs) {
      run.model.lr = threads.empty() ? 1 : 2;
      run.save({.dirpath = dir.path(), .every_n_train_steps = 1, .save_last = true});
      run.meddler.ending_batch = [&](RunContext&) { in_step.arrive_and_wait(); };
      threads.emplace_back([&run] { run.fit({.max_epochs = 3}); });
    }
  }
  CHECK(names_in(dir.path()).size() == 4);
  for (const Bench& run : runs) {
    for (const fs::path& path : {run.saver.value().best_model_path(), run.saver.value().last_model_path()}) {
      CHECK(read_weights(path)["weight"].item<double>() == -12 * run.model.lr);
    }
  }
}

TEST_CASE_METHOD(Fixture, "A run that branches off another leaves that one's files alone", "[hardening]") {
  const ModelCheckpointOptions options{
      .dirpath = dir.path(), .filename = "{step}", .monitor = "val_loss", .save_last = true, .save_top_k = 2};
  save(options);
  Bench branch;
  branch.save(options);
  SECTION("that has got further") {
    fit({.max_epochs = 2});
    branch.fit({.max_epochs = 4}, dir / "step=4.ckpt");
    CHECK_THAT(support::warnings(), ContainsSubstring("got further"));
  }
  SECTION("that is still going") {
    model.validating = [&](double) {
      if (model.context().global_step() == 8) branch.fit({.max_epochs = 4}, latest_checkpoint(dir.path()));
    };
    fit({.max_epochs = 2});
    CHECK_THAT(support::warnings(), ContainsSubstring("is still going"));
  }
  CHECK(names_in(dir.path()) ==
        Names{"last.ckpt", "step=4.ckpt", "step=8.ckpt", "last-v1.ckpt", "step=12.ckpt", "step=16.ckpt"});
}

TEST_CASE_METHOD(Fixture, "Another run's interrupted.ckpt is set aside", "[hardening]") {
  write_bytes(dir / "i.ckpt", "another run's");
  on_signal.emplace(CheckpointOnSignalOptions{.path = dir / "i.ckpt"});
  meddler.ending_batch = [](RunContext&) { std::raise(SIGTERM); };
  fit({});
  CHECK(fit({}, dir / "i.ckpt").global_step == 2);
  CHECK(names_in(dir.path()) == Names{"i.ckpt", "i.ckpt.1"});
  CHECK(read_bytes(dir / "i.ckpt.1") == "another run's");

  save({.dirpath = dir.path(), .save_last = true, .save_top_k = 0});
  fit({}, dir / "i.ckpt");
  CHECK(fit({}, dir / "last.ckpt").global_step == 4);
  CHECK(names_in(dir.path()) == Names{"i.ckpt", "i.ckpt.1", "last.ckpt"});
}

TEST_CASE_METHOD(Fixture, "Two runs that start from one checkpoint keep their own files", "[hardening]") {
  save({.dirpath = dir / "base"});
  fit({.max_epochs = 1});
  save({.dirpath = dir / "both", .filename = "{step}"});
  for (const int epochs : {2, 3}) fit({.max_epochs = epochs}, latest_checkpoint(dir / "base"));
  CHECK(names_in(dir / "both") == Names{"step=8.ckpt", "step=12.ckpt"});
}

TEST_CASE_METHOD(Fixture, "A resume with a lower limit deletes nothing before it has saved", "[hardening]") {
  save({.dirpath = dir.path(), .filename = "{step}", .save_top_k = -1});
  fit({.max_epochs = 2});
  save({.dirpath = dir.path(), .filename = "{step}", .save_top_k = GENERATE(0, 1)});
  kill_after(*this, 9);
  CHECK_THROWS_AS(fit({.max_epochs = 3}, dir / "step=8.ckpt"), Killed);
  CHECK(names_in(dir.path()) == Names{"step=4.ckpt", "step=8.ckpt"});
}

TEST_CASE_METHOD(Fixture, "Checkpoints may go into the logger's own folder", "[hardening]") {
  csv.emplace(dir.path(), LoggerOptions{.name = ""});
  model.starting = [&] { CHECK(csv->log_dir() == dir / "version_0"); };
  save({.dirpath = dir / "version_0"});
  fit({.max_epochs = 1});
  CHECK(names_in(dir / "version_0") == Names{"epoch=0-step=4.ckpt", "hparams.yaml", "metrics.csv"});
}

TEST_CASE_METHOD(Fixture, "The limit on files holds across jobs, wherever the folder is", "[hardening]") {
  fs::path folder = dir / "0";
  for (int job = 1; job <= 5; ++job) {
    Bench next;
    next.save({.dirpath = folder});
    next.fit({.max_epochs = job}, latest_checkpoint(folder));
    if (job == 2) fs::copy_file(folder / "epoch=1-step=8.ckpt", folder / "mine.ckpt");
    fs::rename(folder, dir / std::to_string(job));
    folder = dir / std::to_string(job);
  }
  CHECK(names_in(folder) == Names{"epoch=4-step=20.ckpt", "mine.ckpt"});
  CHECK(support::warnings().empty());
}

TEST_CASE("Jobs that are killed while they save leave no files behind", "[hardening]") {
  if (!support::is_rank()) {
    support::Job job;
    for (const char* step : {"3", "5", "8"}) CHECK_THAT(job.run(1, step), ContainsSubstring("killed by signal"));
    CHECK(std::ranges::any_of(names_in(job.folder() / "saved"),
                              [](const auto& name) { return name.ends_with(".partial"); }));
    job.pass(1, "0");
    CHECK(names_in(job.folder() / "saved") == Names{"last.ckpt", "step=10.ckpt", "step=11.ckpt", "step=12.ckpt"});
    return;
  }
  const fs::path folder = support::job_folder() / "saved";
  Bench bench;
  bench.save({.dirpath = folder,
              .every_n_train_steps = 1,
              .filename = "{step}",
              .mode = Mode::max,
              .monitor = "step",
              .save_last = true,
              .save_top_k = 3});
  bench.meddler.ending_batch = [](RunContext& run) {
    if (run.global_step() != std::stoi(support::scenario())) return;
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    const rlimit small{.rlim_cur = 1000, .rlim_max = 1000};
    setrlimit(RLIMIT_FSIZE, &small);
  };
  bench.fit({.max_epochs = 3}, latest_checkpoint(folder));
}

TEST_CASE_METHOD(Fixture, "Saves that a kill prevented are made up, whichever saver it resumes from", "[hardening]") {
  save({.dirpath = dir.path(), .filename = "first", .save_last = true});
  other_saver.emplace(ModelCheckpointOptions{.dirpath = dir.path(), .filename = "best", .monitor = "val_loss"});
  kill_after(*this, 5);
  CHECK_THROWS_AS(fit({.max_epochs = 2}), Killed);
  for (const char* later : {"first.ckpt", "best.ckpt"}) fs::remove(dir / later);
  CHECK_THROWS_AS(fit({.max_epochs = 2}, dir / "last.ckpt"), Killed);
  CHECK(names_in(dir.path()) == Names{"best.ckpt", "first.ckpt", "last.ckpt"});
  CHECK_THAT(other_saver.value().best_model_score().value(), WithinAbs(-0.4, 1e-6));
}

TEST_CASE_METHOD(Fixture, "Fits that start together get a folder each, for both loggers", "[hardening]") {
  std::barrier together{3};
  std::array<Bench, 3> runs;
  {
    std::vector<std::jthread> threads;
    for (Bench& run : runs) {
      run.log_to(dir.path());
      threads.emplace_back([&] {
        for (int round = 0; round < 10; ++round) {
          together.arrive_and_wait();
          run.fit({.max_epochs = 1});
          if (run.csv.value().log_dir() != run.board.value().log_dir()) run.data.clear();
        }
      });
    }
  }
  CHECK(names_in(dir.path()).size() == 30);
  for (const Bench& run : runs) CHECK(run.data.size() == 4);
}

TEST_CASE_METHOD(Fixture, "Paths stay where they were when the run began", "[hardening]") {
  const support::WorkingFolder inside{dir.path()};
  fs::create_directories(dir / "elsewhere");
  fs::create_directory_symlink(dir.path(), dir / "link");
  save({.dirpath = "saved"});
  log_to("logs");
  meddler.ending_batch = [&](RunContext&) { fs::current_path(dir / "elsewhere"); };
  fit({.max_epochs = 2});
  CHECK(fs::exists(saver.value().best_model_path()));

  save({.dirpath = "../link/./saved/"});
  log_to("../link/logs");
  fit({.max_epochs = 3}, latest_checkpoint(dir / "saved"));
  CHECK(names_in(dir / "elsewhere").empty());
  CHECK(names_in(dir / "saved") == Names{"epoch=2-step=12.ckpt"});
  CHECK(support::column_of(dir / "logs/version_0", "val_loss").size() == 3);
}

TEST_CASE("With standard output closed, the progress bar writes to no log", "[hardening]") {
  if (support::passed_on({1})) return;
  Bench bench;
  bench.log_to(support::job_folder() / "logs");
  bench.bar.emplace();
  const int output = dup(STDOUT_FILENO);
  close(STDOUT_FILENO);
  bench.fit({.log_every_n_steps = 1, .max_epochs = 10});
  dup2(output, STDOUT_FILENO);
  CHECK(support::events_with(bench.board.value().log_dir(), "loss_step").size() == 40);
  CHECK(support::column_of(bench.csv.value().log_dir(), "loss_step").size() == 40);
}

TEST_CASE_METHOD(Fixture, "All that a loop logs between its steps is written", "[hardening]") {
  log_to(dir.path());
  auto own = trainer({});
  std::vector<std::string> returns;
  {
    auto run = own.start(model);
    for (int step = 0; step < 103; ++step) {
      for (int episode = 0; episode < 3; ++episode) {
        run.log("return", std::stoi(returns.emplace_back(std::to_string(returns.size()))));
      }
      run.step(1.0);
    }
    run.end_epoch();
    run.log("final", 42);
    run.log("total", 7, {.on_epoch = true, .on_step = false});
    if (GENERATE(true, false)) {
      run.finish();
      CHECK(support::column_of(dir / "version_0", "total") == std::vector<std::string>{"7"});
    }
  }
  CHECK(support::column_of(dir / "version_0", "return") == returns);
  CHECK(support::events_with(dir / "version_0", "return").size() == 309);
  CHECK(support::column_of(dir / "version_0", "final") == std::vector<std::string>{"42"});
}

TEST_CASE_METHOD(Fixture, "A resume keeps the rows of a test that followed the fit", "[hardening]") {
  save({.dirpath = dir / "saved"});
  log_to(dir.path());
  fit({.max_epochs = 1});
  trainer({}).test(model, held_out);
  fit({.max_epochs = 2}, latest_checkpoint(dir / "saved"));
  CHECK(support::column_of(dir / "version_0", "test_x").size() == 1);
  CHECK(support::column_of(dir / "version_0", "val_loss").size() == 2);
}

TEST_CASE_METHOD(Fixture, "A resumed fit writes each validation step once, and loses none", "[hardening]") {
  held_out.assign(9, 1.0);
  model.validating = [&](double batch) { model.log("val_x", batch, {.on_epoch = false, .on_step = true}); };
  save({.dirpath = dir / "saved", .every_n_train_steps = 4});
  log_to(dir.path());
  kill_after(*this, 14);
  CHECK_THROWS_AS(fit({.max_epochs = 7}), Killed);
  meddler = {};
  fit({.max_epochs = 7}, latest_checkpoint(dir / "saved"));
  CHECK(support::events_with(dir / "version_0", "val_x").size() == 63);
  CHECK(support::column_of(dir / "version_0", "val_x").size() == 63);
}

TEST_CASE("A log that gets a new name in each row loses none to a kill", "[hardening]") {
  const support::TempDir dir;
  {
    fulmen::detail::CsvWriter abandoned{dir / "metrics.csv"};
    for (int row = 0; row < 500; ++row) abandoned.write(row, Metrics{{fmt::format("name{}", row), row}});
  }
  CHECK(fulmen::detail::CsvWriter{dir / "metrics.csv"}.rows() == 500);
  CHECK(names_in(dir.path()) == Names{"metrics.csv"});
  for (const int row : {0, 250, 499}) {
    CHECK(support::column_of(dir.path(), fmt::format("name{}", row)) == std::vector{std::to_string(row)});
  }
}

}  // namespace

}  // namespace lost_work_test
