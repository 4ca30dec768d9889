#include "support/pch.hpp"

#include <nlohmann/json.hpp>

#include <fulmen/base/os/log_file.hpp>
#include <fulmen/loggers/csv/csv_reader.hpp>
#include <fulmen/loggers/csv/csv_writer.hpp>
#include <fulmen/loggers/csv_logger.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

#include "support/files.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"

namespace loggers_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using fulmen::CsvLogger;
using fulmen::TensorBoardLogger;
using nlohmann::json;
using support::names_in;
using support::read_bytes;
using support::write_bytes;
using torch::Tensor;
using Names = std::set<std::string>;
namespace fs = std::filesystem;

/// Each batch is a number to log as `x`.
struct Echo : fulmen::Module {
  Tensor weight = register_parameter("weight", torch::zeros({}));

  Tensor training_step(double x) {
    log("x", x);
    return weight * 1;
  }
  void validation_step(double x) { log("val_x", x, {.on_epoch = false, .on_step = true}); }
  void test_step(double x) { log("test_x", x, {.batch_size = 1}); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

auto logging_to(const fs::path& folder, fulmen::TrainerOptions options = {.log_every_n_steps = 1},
                const fulmen::LoggerOptions& where = {.name = ""}) {
  return fulmen::Trainer<>{options}.with(CsvLogger{folder, where}, TensorBoardLogger{folder, where});
}

json read_with(const std::string& python, const std::string& kind, const fs::path& folder) {
  const support::TempDir scratch;
  REQUIRE(support::run_program(
      {python, fs::path{FULMEN_SOURCE_DIR} / "tests/loggers/read_logs.py", kind, folder, scratch / "logs.json"}));
  return json::parse(read_bytes(scratch / "logs.json"));
}

json read_with_tensorboard(const fs::path& folder) {
  const char* python = std::getenv("FULMEN_TENSORBOARD_PYTHON");
  if (python == nullptr)
    SKIP("FULMEN_TENSORBOARD_PYTHON must name a Python that has TensorBoard, as ./dev test sees to.");
  return read_with(python, "tensorboard", folder);
}

/// Logs 0 to 3 with a checkpoint after 1, dies in the middle of a write, then resumes and logs 20, 30 and 40.
void crash_and_resume(const fs::path& folder) {
  Echo model;
  {
    auto trainer = logging_to(folder);
    auto run = trainer.start(model);
    for (const double x : {0, 1, 2, 3}) {
      run.step(x);
      if (x == 1) run.save_checkpoint(folder / "early.ckpt");
    }
    CHECK(read_bytes(folder / "version_0/metrics.csv") ==
          "epoch,step,x\n0,0,0\n0,1,1\n0,2,2\n0,3,3\n");  // nothing is closed yet
  }
  std::ofstream{folder / "version_0/metrics.csv", std::ios::app} << "0,4";
  std::ofstream{folder / "version_0/events.out.tfevents.000000.fulmen", std::ios::app} << "\x10";
  auto trainer = logging_to(folder);
  auto run = trainer.start(model, {.ckpt_path = folder / "early.ckpt"});
  for (const double x : {20, 30, 40}) run.step(x);
}

}  // namespace

TEST_CASE("loggers share a version, evaluation joins it, and a fresh fit takes the next", "[loggers]") {
  const support::TempDir dir;
  Echo model;
  auto trainer = logging_to(dir.path(), {.log_every_n_steps = 2, .max_epochs = 2}, {});
  trainer.fit(model, std::vector{1.0, 2.5, 3.0});
  trainer.test(model, std::vector{1.0, 2.0});
  const fs::path first = dir / "lightning_logs/version_0";
  CHECK(fulmen::callback<CsvLogger>(trainer).log_dir() == first);
  CHECK(names_in(first) == Names{"events.out.tfevents.000000.fulmen", "hparams.yaml", "metrics.csv", "test"});
  CHECK(names_in(first / "test") == Names{"events.out.tfevents.000000.fulmen"});
  CHECK(read_bytes(first / "metrics.csv") == "epoch,step,test_x,x\n0,1,,2.5\n1,3,,1\n1,5,,3\n0,0,1.5,\n");
  CHECK(read_bytes(first / "hparams.yaml") == "{}\n");

  trainer.fit(model, std::vector{1.0});
  logging_to(dir.path(), {.fast_dev_run = 1}, {}).fit(model, std::vector{1.0});
  CHECK(names_in(dir / "lightning_logs") == Names{"version_0", "version_1"});
}

TEST_CASE("two runs that start together do not share a file", "[loggers]") {
  const support::TempDir dir;
  Echo one;
  Echo other;
  auto first = logging_to(dir.path());
  auto second = logging_to(dir.path());
  auto first_run = first.start(one);
  auto second_run = second.start(other);
  first_run.step(1.0);
  second_run.step(2.0);
  CHECK(read_bytes(dir / "version_0/metrics.csv") == "epoch,step,x\n0,0,1\n");
  CHECK(read_bytes(dir / "version_1/metrics.csv") == "epoch,step,x\n0,0,2\n");
  CHECK(fulmen::callback<TensorBoardLogger>(second).log_dir() == dir / "version_1");
}

TEST_CASE("a resumed run continues its curves and keeps what it replaces", "[loggers]") {
  const support::TempDir dir;
  crash_and_resume(dir.path());
  CHECK(names_in(dir.path()) == Names{"early.ckpt", "version_0"});
  CHECK(read_bytes(dir / "version_0/metrics.csv") == "epoch,step,x\n0,0,0\n0,1,1\n0,2,20\n0,3,30\n0,4,40\n");
  CHECK(read_bytes(dir / "version_0/metrics.csv.1") == "epoch,step,x\n0,0,0\n0,1,1\n0,2,2\n0,3,3\n0,4");

  Echo model;  // under another folder, version_0 is somebody else's
  fs::create_directories(dir / "other/version_0");
  auto elsewhere = logging_to(dir / "other");
  elsewhere.start(model, {.ckpt_path = dir / "early.ckpt"}).step(1.0);
  CHECK(names_in(dir / "other/version_0").empty());

  json read = read_with_tensorboard(dir / "version_0");  // outside CHECK, where its SKIP would be a failure
  CHECK(read["scalars"]["x"] == json{{0, 0}, {1, 1}, {2, 20}, {3, 30}, {4, 40}});
}

TEST_CASE("a resume keeps earlier evaluation steps, though their count is ahead of the updates", "[loggers]") {
  const support::TempDir dir;
  Echo model;
  auto trainer = logging_to(dir.path());
  {
    auto run = trainer.start(model);
    run.step(1.0);
    run.validate(std::vector{5.0, 6.0, 7.0});
    run.save_checkpoint(dir / "1.ckpt");
    run.step(2.0);
  }
  trainer.start(model, {.ckpt_path = dir / "1.ckpt"}).step(3.0);
  CHECK(read_bytes(dir / "version_0/metrics.csv") == "epoch,step,val_x,x\n0,0,,1\n0,0,5,\n0,1,6,\n0,2,7,\n0,1,,3\n");
}

TEST_CASE("Python reads back awkward names and hyperparameters, and formulas stay text", "[loggers]") {
  const support::TempDir dir;
  Echo model;
  model.save_hyperparameters({{"lr", 1e-5},
                              {"whole", 2.0},
                              {"yes", "no"},
                              {"a: b", "\"é\"\n\x1b"},
                              {"net", {{"bias", true}, {"sizes", std::vector{1, 2}}}},
                              {"none", {}}});
  auto trainer = logging_to(dir.path());
  auto run = trainer.start(model);
  run.step(1.0);
  for (const char* name : {"=1+1", " @sum", "-x", "'=1+1", "a,\"b\"\r\nc", "précis", "step"}) run.log(name, 0.1);
  run.step(std::nan(""));

  const json read = read_with(FULMEN_PYTHON, "csv", dir / "version_0");
  json row{{"epoch", "0"}, {"step", "1"}, {"x", ""}};
  for (const char* name : {"'=1+1", "' @sum", "'-x", "''=1+1", "a,\"b\"\r\nc", "précis", "'step"}) row[name] = "0.1";
  CHECK(read["rows"].at(1) == row);
  CHECK(read["rows"].at(2)["x"] == "nan");
  CHECK(read["rows"].at(0)["précis"].get<std::string>().empty());
  CHECK(read["hparams"] == json{{"lr", 1e-5},
                                {"whole", 2.0},
                                {"yes", "no"},
                                {"a: b", "\"é\"\n\x1b"},
                                {"net", {{"bias", true}, {"sizes", {1, 2}}}},
                                {"none", nullptr}});
  CHECK(read["hparams"]["whole"].is_number_float());
}

TEST_CASE("any cells survive a CSV line, and a cut line is never taken for whole", "[loggers]") {
  using fulmen::detail::CsvLine;
  std::mt19937 random{11};
  const std::string letters = ",\"\r\n; a=";
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> cells(1 + (random() % 4));
    for (std::string& cell : cells) {
      for (auto length = random() % 5; length > 0; --length) cell += letters[random() % letters.size()];
    }
    const std::string line = fulmen::detail::csv_line(cells);
    std::istringstream whole{line};
    const CsvLine read = fulmen::detail::read_csv_line(whole);
    REQUIRE((read.cells == cells && read.end == CsvLine::End::line_break));
    std::istringstream cut{line.substr(0, random() % line.size())};
    REQUIRE(fulmen::detail::read_csv_line(cut).end != CsvLine::End::line_break);
  }
}

TEST_CASE("a log that a spreadsheet saved is continued, and a foreign file is left alone", "[loggers]") {
  const support::TempDir dir;
  const fs::path file = dir / "metrics.csv";
  write_bytes(file, "\xef\xbb\xbf\"step\",loss\r\n4,0.5\r\n\r\n,\r\n");
  fulmen::detail::CsvWriter{file}.write(9, fulmen::Metrics{{"acc", 1}});
  CHECK(read_bytes(file) == "acc,loss,step\n,0.5,4\n1,,9\n");

  const std::string foreign =
      GENERATE("name,age\nAda,36\n", "step,loss\n1\n", "step,loss\nfirst,1\n", "step,loss,loss\n1,2,3\n",
               "step,loss\n1,\"2\n3,4\n", "step,loss\r1,2\r", "\xef");
  write_bytes(file, foreign);
  CHECK_THROWS_WITH(fulmen::detail::CsvWriter{file}, ContainsSubstring("metrics.csv: cannot continue this log"));
  CHECK(read_bytes(file) == foreign);
  CHECK(names_in(dir.path()) == Names{"metrics.csv"});
}

TEST_CASE("a quote inside a cell is text, and a faulty row is named", "[loggers]") {
  const support::TempDir dir;
  const fs::path file = dir / "metrics.csv";
  write_bytes(file, "note,step\n5\" disk,0\n3\" disk,1\n");
  CHECK(fulmen::detail::CsvWriter{file}.rows() == 2);
  CHECK(read_bytes(file) == "note,step\n\"5\"\" disk\",0\n\"3\"\" disk\",1\n");
  write_bytes(file, "note,step\na,0\nb,1,\n");
  CHECK_THROWS_WITH(fulmen::detail::CsvWriter{file}, ContainsSubstring("row 3 has 3 cells and the header 2"));
}

TEST_CASE("a last row without its line break is kept in a copy", "[loggers]") {
  const support::TempDir dir;
  write_bytes(dir / "metrics.csv", "loss,step\n0.5,4\n0.25,1");
  fulmen::detail::CsvWriter{dir / "metrics.csv"}.write(20, fulmen::Metrics{{"loss", 1}});
  CHECK(read_bytes(dir / "metrics.csv") == "loss,step\n0.5,4\n1,20\n");
  CHECK(read_bytes(dir / "metrics.csv.1") == "loss,step\n0.5,4\n0.25,1");
}

TEST_CASE("a log that cannot be written is an IoError", "[loggers]") {
  const support::TempDir dir;
  write_bytes(dir / "file", "");
  Echo model;
  CHECK_THROWS_AS(logging_to(dir / "file").fit(model, std::vector{1.0}), fulmen::IoError);
  if (fs::exists("/dev/full"))
    CHECK_THROWS_WITH(fulmen::detail::LogFile{"/dev/full"}.append("row"), ContainsSubstring("No space left"));
}

TEST_CASE("TensorBoard's reader gets the scalars, images, histograms and hyperparameters", "[loggers]") {
  const support::TempDir dir;
  Echo model;
  model.save_hyperparameters(
      {{"name", "é"}, {"optimizer", {{"lr", 0.25}, {"fused", false}}}, {"sizes", std::vector{1, 2}}});
  auto trainer = logging_to(dir.path());
  auto& board = fulmen::callback<TensorBoardLogger>(trainer);
  auto run = trainer.start(model);
  json scalars;
  for (int step = 0; step < 100; ++step) {
    run.log("train/précis", -step);
    run.log("not \xff UTF-8", 1 << (step % 20));
    run.step(step / 4.0);
    scalars["x"].push_back({step, step / 4.0});
    scalars["train/précis"].push_back({step, -step});
    scalars[R"("not \xff UTF-8")"].push_back({step, 1 << (step % 20)});
    for (int report = 0; report < 2; ++report) scalars["epoch"].push_back({step, 0});
  }
  const Tensor photo = torch::randint(256, {3, 150, 160}, torch::kByte);  // more than one zlib block
  board.log_image(run, "photo", photo);
  board.log_image(run, "grid", torch::tensor({0.2, 2.0, -1.0, 0.4, 0.6, 0.8}).view({3, 1, 1, 2}));
  board.log_image(run, "clear", torch::zeros({4, 1, 1}));
  board.log_histogram(run, "values", torch::tensor({0.0, 0.5, 32.5, 64.0, HUGE_VAL, std::nan("")}));
  board.log_histogram(run, "constant", torch::ones({5}));
  board.log_histogram(run, "empty", torch::ones({0}));
  CHECK_THROWS_WITH(board.log_image(run, "flat", torch::zeros({784})), ContainsSubstring("got Float [784]"));

  json read = read_with_tensorboard(board.log_dir());
  CHECK(read["scalars"] == scalars);
  CHECK(read["hparams"] ==
        json{{"name", "é"}, {"optimizer/lr", 0.25}, {"optimizer/fused", false}, {"sizes", "[1, 2]"}});
  CHECK(read["images"]["grid"] ==
        json::array({{99, {{"mode", "L"}, {"size", {4, 2}}, {"bytes", {51, 255, 0, 102, 153, 204, 0, 0}}}}}));
  CHECK(read["images"]["clear"][0][1]["mode"] == "RGBA");
  const auto pixels = read["images"]["photo"][0][1]["bytes"].get<std::vector<std::uint8_t>>();
  CHECK(torch::tensor(pixels, torch::kByte).view({150, 160, 3}).equal(photo.permute({1, 2, 0})));
  json filled;
  for (const json& bin : read["histograms"]["values"][0][1]) {
    if (bin[2] > 0) filled.push_back(bin);
  }
  CHECK(filled == json{{0, 1, 2}, {32, 33, 1}, {63, 64, 1}});
  CHECK(read["histograms"]["constant"][0][1] == json::array({{1, 1, 5}}));
}

}  // namespace loggers_test
