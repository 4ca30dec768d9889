#include "support/pch.hpp"

#include <fulmen/formats/bytes.hpp>

#include "support/file_size_limit.hpp"
#include "support/files.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"

namespace full_disk_test {

// tests/io/file_test.cpp does the same to write_checkpoint and save_weights alone.

namespace {

namespace fs = std::filesystem;
using namespace fulmen;
using support::FileSizeLimit;
using support::names_in;
using support::read_bytes;
using Names = std::set<std::string>;

/// Each batch is a number to log as `x`.
struct Echo : Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros({}));
  bool widens = false;

  torch::Tensor training_step(double x) {
    log("x", x);
    if (std::exchange(widens, false)) log("y", 5);
    return weight * 1;
  }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

/// Fills the disk just before one of the saves.
struct DiskFiller {
  int saves_left = -1;
  std::optional<FileSizeLimit> limit;

  void on_save_checkpoint() {
    if (saves_left-- == 0) limit.emplace(500);
  }
  void teardown() { limit.reset(); }
};

struct Rig {
  support::TempDir dir;
  Echo model;
  DiskFiller filler;
  std::optional<CsvLogger> csv;
  std::optional<TensorBoardLogger> board;
  std::optional<ModelCheckpoint> saver;
  Trainer<Cpu, SingleDevice, Fp32, std::reference_wrapper<DiskFiller>, std::reference_wrapper<decltype(csv)>,
          std::reference_wrapper<decltype(board)>, std::reference_wrapper<decltype(saver)>>
      trainer = Trainer<>{{.log_every_n_steps = 1, .max_epochs = 3}}.with(std::ref(filler), std::ref(csv),
                                                                          std::ref(board), std::ref(saver));
};

/// Whether the action fits into files of that size. If not, the error must give the cause.
bool fits_in(std::size_t room, const std::function<void()>& action) try {
  const FileSizeLimit limit{room};
  action();
  return true;
} catch (const IoError& error) {
  CHECK_THAT(error.what(), Catch::Matchers::ContainsSubstring("File too large"));
  return false;
}

/// The records of an event file, each a length, its checksum, the data and their checksum. It throws if one is torn.
int count_records(const fs::path& path) {
  const std::string bytes = read_bytes(path);
  int records = 0;
  for (fulmen::detail::ByteCursor cursor{bytes}; !cursor.at_end(); ++records) cursor.take(cursor.number(8) + 8);
  return records;
}

TEST_CASE("a full disk at any save leaves the best and the last checkpoint, and the run resumes", "[hardening]") {
  const int good_saves = GENERATE(1, 2, 3);  // each epoch saves, and so does the end of training
  CAPTURE(good_saves);
  Rig rig;
  rig.saver.emplace(ModelCheckpointOptions{.dirpath = rig.dir.path(), .save_last = true});
  rig.filler.saves_left = good_saves;
  CHECK_THROWS_AS(rig.trainer.fit(rig.model, std::vector{1.0}), IoError);

  const auto step_in = [](const fs::path& path) { return read_checkpoint(path).at("global_step").as<int>(); };
  CHECK(step_in(rig.saver->best_model_path()) == good_saves);
  CHECK(step_in(rig.dir / "last.ckpt") == good_saves);
  for (const std::string& name : names_in(rig.dir.path())) CHECK(step_in(rig.dir / name) > 0);

  Echo resumed;
  CHECK(rig.trainer.fit(resumed, std::vector{1.0}, {.ckpt_path = rig.dir / "last.ckpt"}).global_step == 3);
  CHECK(resumed.weight.item<float>() == 0.F - 0.1F - 0.1F - 0.1F);
  CHECK(step_in(rig.saver->best_model_path()) == 3);
}

TEST_CASE("a full disk at any byte of a row or a wider header keeps the earlier rows", "[hardening]") {
  const bool widens = GENERATE(false, true);
  const std::string earlier = "epoch,step,x\n0,0,10\n0,1,11\n";
  const std::string widened = "epoch,step,x,y\n0,0,10,\n0,1,11,\n";
  const std::size_t needed = widens ? widened.size() + 9 : earlier.size() + 7;
  for (std::size_t room = 0; room <= needed; ++room) {
    CAPTURE(widens, room);
    Rig rig;
    rig.csv.emplace(rig.dir.path());
    auto run = rig.trainer.start(rig.model);
    for (const double x : {10, 11}) run.step(x);
    rig.model.widens = widens;
    if (fits_in(room, [&] { run.step(12.0); })) {
      CHECK(room == needed);
      continue;
    }
    CHECK(read_bytes(rig.csv->log_dir() / "metrics.csv") == earlier);
    CHECK(names_in(rig.csv->log_dir()) == Names{"hparams.yaml", "metrics.csv"});
    run.step(13.0);
    CHECK(read_bytes(rig.csv->log_dir() / "metrics.csv") == earlier + "0,3,13\n");
  }
}

TEST_CASE("a full disk while a resume takes rows out keeps the log as it was", "[hardening]") {
  Rig rig;
  rig.csv.emplace(rig.dir.path());
  {
    auto run = rig.trainer.start(rig.model);
    run.step(10.0);
    run.save_checkpoint(rig.dir / "a.ckpt");
    for (const double x : {11, 12}) run.step(x);
  }
  const std::string before = read_bytes(rig.csv->log_dir() / "metrics.csv");
  for (std::size_t room = 0; room < before.size(); ++room) {
    CAPTURE(room);
    CHECK_FALSE(fits_in(room, [&] { rig.trainer.start(rig.model, {.ckpt_path = rig.dir / "a.ckpt"}).step(21.0); }));
    CHECK(read_bytes(rig.csv->log_dir() / "metrics.csv") == before);
    CHECK(names_in(rig.csv->log_dir()) == Names{"hparams.yaml", "metrics.csv"});
  }
}

TEST_CASE("a full disk at any byte of an event leaves whole records only", "[hardening]") {
  Rig rig;
  rig.board.emplace(rig.dir.path());
  auto run = rig.trainer.start(rig.model);
  run.step(1.0);
  const fs::path file = rig.board->log_dir() / "events.out.tfevents.000000.fulmen";
  const std::string before = read_bytes(file);
  const int records = count_records(file);
  std::size_t room = before.size();
  for (; !fits_in(room, [&] { run.step(2.0); }); ++room) REQUIRE(read_bytes(file) == before);
  CHECK(fs::file_size(file) == room);
  CHECK(count_records(file) == records + 1);
}

TEST_CASE("a full disk keeps the hyperparameters that were written", "[hardening]") {
  Rig rig;
  rig.csv.emplace(rig.dir.path(), LoggerOptions{.version = "fixed"});
  rig.model.save_hyperparameters({{"width", 8}});
  rig.trainer.start(rig.model).step(1.0);
  rig.model.save_hyperparameters({{"width", 16}});
  CHECK_FALSE(fits_in(5, [&] { rig.trainer.start(rig.model).step(1.0); }));
  CHECK(read_bytes(rig.csv->log_dir() / "hparams.yaml") == "\"width\": 8\n");
  CHECK(names_in(rig.csv->log_dir()) == Names{"hparams.yaml", "metrics.csv"});
}

TEST_CASE("loggers that could not begin for a full disk begin in the same folder once there is room", "[hardening]") {
  // Too little for hparams.yaml, for the CSV header, and for each of the three records that begin an event file.
  const std::size_t room = GENERATE(0, 4, 20, 50, 80);
  CAPTURE(room);
  Rig rig;
  rig.csv.emplace(rig.dir.path(), LoggerOptions{.name = ""});
  rig.board.emplace(rig.dir.path(), LoggerOptions{.name = ""});
  rig.model.save_hyperparameters(State::Dict{});
  auto run = rig.trainer.start(rig.model);
  CHECK_FALSE(fits_in(room, [&] { run.step(1.0); }));
  run.step(2.0);
  CHECK(names_in(rig.dir.path()) == Names{"version_0"});
  CHECK(read_bytes(rig.dir / "version_0/hparams.yaml") == "{}\n");
  CHECK(read_bytes(rig.dir / "version_0/metrics.csv") == "epoch,step,x\n0,0,2\n");
  const Names names = names_in(rig.dir / "version_0");
  CHECK(count_records(rig.dir / "version_0" / *std::prev(names.find("hparams.yaml"))) == 4);  // the newest event file
}

}  // namespace

}  // namespace full_disk_test
