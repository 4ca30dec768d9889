#include "support/pch.hpp"

#include <fulmen/config.hpp>

#include "fuzz/config.hpp"
#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/line.hpp"
#include "support/temp_dir.hpp"

namespace config_test {

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using support::identical;
using support::write_bytes;

enum class Activation : std::uint8_t { relu, tanh };

struct Config {
  std::filesystem::path data = "rows.csv";
  struct Model {
    Activation activation = Activation::relu;
    float dropout = 0.1F;
    std::vector<int> widths{64, 64};
  } model;
  std::string note;
  optim::AdamWOptions optimizer{.lr = 0.01};
  std::chrono::milliseconds pause{0};
  std::optional<std::uint64_t> seed;
  TrainerOptions trainer{.max_epochs = 10};
  bool verbose = false;
};

Config parsed(const std::vector<std::string>& words) {
  std::vector<const char*> pointers{"program"};
  for (const std::string& word : words) pointers.push_back(word.c_str());
  return parse_config<Config>(static_cast<int>(pointers.size()), pointers.data());
}

Config from_yaml(const std::string& text) {
  const support::TempDir dir;
  write_bytes(dir / "run.yaml", text);
  return parsed({"--config", dir / "run.yaml"});
}

TEST_CASE("A config comes from its defaults, then files, then flags", "[config]") {
  const support::TempDir dir;
  write_bytes(
      dir / "a.yaml",
      "\xef\xbb\xbf# A run\r\n---\r\nnote: 007\r\nmodel:\r\n  activation: Tanh\r\n  widths:\r\n    - 8\r\n    - 010\r\n"
      "optimizer: {lr: 3e-4, betas: [0.8, 0.9]}\r\ntrainer:\r\n  max_epochs: null\r\n  max_steps: 1_000\r\n"
      "  limit_val_batches: 1\r\n  limit_test_batches: 0.5\r\n  max_time: 90\r\n  on_non_finite: skip\r\n...\r\n");
  write_bytes(dir / "b.yaml", "optimizer.lr: 0.5\npause: 0.25\nseed: 1\nmodel:\n");
  const Config config =
      parsed({"--seed", "18446744073709551615", "--config", dir / "a.yaml", "--verbose",
              "--config=" + (dir / "b.yaml").string(), "--trainer.gradient-clip-val", "-1", "--data=a: [b].csv"});
  CHECK(config.data == "a: [b].csv");
  CHECK(config.model.activation == Activation::tanh);
  CHECK(config.model.dropout == 0.1F);
  CHECK(config.model.widths == std::vector{8, 10});
  CHECK(config.note == "007");
  CHECK(config.optimizer.betas == std::array{0.8, 0.9});
  CHECK(config.optimizer.lr == 0.5);
  CHECK(config.pause == 250ms);
  CHECK(config.seed == UINT64_MAX);
  CHECK(config.trainer.gradient_clip_val == -1);
  CHECK(config.trainer.limit_test_batches.fraction() == 0.5);
  CHECK(config.trainer.limit_val_batches.count() == 1);
  CHECK(config.trainer.max_epochs == std::nullopt);
  CHECK(config.trainer.max_steps == 1000);
  CHECK(config.trainer.max_time == 90s);
  CHECK(config.trainer.on_non_finite == NonFinite::skip);
  CHECK(config.verbose);
  for (const char* list : {"1,2", "[1, 2]"}) CHECK(parsed({"--model.widths", list}).model.widths == std::vector{1, 2});
  CHECK(parsed({"--trainer.max_epochs", "null"}).trainer.max_epochs == std::nullopt);
  CHECK(from_yaml("# A run\rnote: a\rseed: 1\r").seed == 1);
  CHECK(from_yaml("# nothing\n").trainer.max_epochs == 10);
}

TEST_CASE("A config's mistakes are named with their place", "[config]") {
  const std::vector<std::pair<std::string, std::string>> files{
      {"\ntrainer:\n  max_epoch: 3\n",
       "run.yaml:3: there is no setting 'trainer.max_epoch'. Did you mean 'trainer.max_epochs'?"},
      {"lr: 1\n", "Did you mean 'optimizer.lr'?"},
      {"modle:\n  dropout: 0\n", "Did you mean 'model'?"},
      {"note: a\ntrainer:\n  max_steps: 1e-3\n",
       "run.yaml:3: trainer.max_steps must be a whole number, or null, got '1e-3'."},
      {"model: {activation: gelu}", "must be one of relu, tanh, got 'gelu'"},
      {"model: {dropout: 1e60}", "dropout must be a number"},
      {"model:\n  dropout: 0,5", "got '0,5'"},
      {"model: {widths: [1, 3000000000]}", "to 2147483647"},
      {"optimizer: {betas: [1]}", "a list of 2"},
      {"seed: 100.000", "a whole number"},
      {"seed: 9007199254740993e0", "a whole number"},
      {"seed: -1e3", "a whole number from 0"},
      {"model: {<<: 3}", "<< takes a section"},
      {"model: &a {<<: *a}", "within its own anchor"},
      {"modle: &a {dropout: 0}\nmodel: *a", "Did you mean 'model'?"},
      {"unused: &a {dropout: 0}", "no setting 'unused'"},
      {"model: &a {dropout: 0}\nother: *a", "no setting 'other'"},
      {"note: !include other.yaml", "a tag such as !include is not read"},
      {"\ndata: ${oc.env:HOME}/a", "run.yaml:2: ${oc.env:HOME} in data is no setting's full name"},
      {"data: ${note", "is no setting's full name"},
      {"data: ${note}\nnote: ${data}", "leads back to itself"},
      {"data: ${seed}", "is null"},
      {"seed: -1", "a whole number from 0"},
      {"pause: 0.0001", "a number of seconds"},
      {"note:", "note must be text, got nothing"},
      {"model: 3", "run.yaml:1: model is a section"},
      {"note: a\nnote: b", "run.yaml:2: note is given twice"},
      {"note: a\n---\nnote: b", "run.yaml:3: a second document"},
      {" note: a\nseed: 1\n", "run.yaml:2: a second document"},
      {"seed: 1\nnote: \"a\nverbose: true\n", "a quote is not closed"},
      {"- a", "must hold lines such as"},
      {"note: a\nmodel: [\n", "this is not YAML"},
      {"note: " + std::string(100'000, '['), "this is not YAML"},
      {std::string((1 << 20) + 1, '#'), "at most 1048576 bytes"}};
  for (const auto& [text, message] : files) CHECK_THROWS_WITH(from_yaml(text), ContainsSubstring(message));
  const std::vector<std::pair<std::vector<std::string>, std::string>> flags{
      {{"--max_epochs", "3"}, "Did you mean 'trainer.max_epochs'?"},
      {{"--verbose=maybe"}, "verbose must be true or false"},
      {{"--model.widths", "[1] 2"}, "model.widths must be a list"},
      {{"--note", "--verbose"}, "--note needs a value: text"},
      {{"run.yaml"}, "belongs to no flag"},
      {{"--config", "absent.yaml"}, "absent.yaml: cannot open it"}};
  for (const auto& [words, message] : flags) CHECK_THROWS_WITH(parsed(words), ContainsSubstring(message));
  const std::string row = fmt::to_string(fmt::join(std::vector(1000, 1), ","));
  CHECK(fuzz::config(fmt::format("layers: [&a [{}], {}]", row, fmt::join(std::vector<std::string>(100, "*a"), ","))) ==
        fuzz::Outcome::refused);
}

TEST_CASE("A config may have exponents, merge keys and references", "[config]") {
  for (const std::string count : {"1e5", "!!float 1e5", "1.0E+5", "100000.0"}) {
    const Config config =
        from_yaml(fmt::format("seed: {0}\ntrainer:\n  max_steps: {0}\n  limit_val_batches: {0}", count));
    CHECK(config.seed == 100'000);
    CHECK(config.trainer.max_steps == 100'000);
    CHECK(config.trainer.limit_val_batches.count() == 100'000);
  }
  for (const std::string all : {"1.0", "1e0", "!!float 1"})
    CHECK(from_yaml("trainer.limit_val_batches: " + all).trainer.limit_val_batches.is_all());

  // As PyYAML merges: a section's own entries win, and then the earlier of a list.
  for (const char* text : {"optimizer:\n  <<: {lr: 0.1, weight_decay: 0.2}\n  lr: 0.3\n",
                           "base: &base {lr: 0.1, weight-decay: 0.2}\noptimizer: {lr: 0.3, <<: *base}\n",
                           "a: &a {weight_decay: 0.2}\nb: &b {<<: *a, lr: 0.3}\noptimizer: {<<: [*b, {lr: 9}]}\n"}) {
    const Config config = from_yaml(text);
    CHECK(std::pair{config.optimizer.lr, config.optimizer.weight_decay} == std::pair{0.3, 0.2});
  }

  const support::TempDir dir;
  write_bytes(dir / "run.yaml",
              "data: ${note}/train\nnote: runs\nmodel:\n  widths:\n  - ${seed}\nseed: ${trainer.max_epochs}\n");
  CHECK(parsed({"--config", dir / "run.yaml"}).data == "runs/train");
  CHECK(parsed({"--config", dir / "run.yaml"}).model.widths == std::vector{10});
  CHECK(parsed({"--config", dir / "run.yaml", "--note", "b"}).data == "b/train");
  CHECK(parsed({"--config", dir / "run.yaml", "--data", "${note}"}).data == "${note}");
  CHECK(from_yaml(R"(note: \${data})").note == "${data}");
  CHECK(from_yaml({"\xff\xfen\0o\0t\0e\0:\0 \0\xe9\0\n\0", 18}).note == "é");
}

TEST_CASE("Aliases and references cannot make a config grow without bound", "[config]") {
  const auto repeated = [](const std::string& word, int count) {
    return fmt::to_string(fmt::join(std::vector(count, word), ","));
  };
  std::string merges = "a0: &a0 {lr: 1}\n";
  for (int i = 1; i < 60; ++i) merges += fmt::format("a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}\n", i, i - 1);
  const std::string digits = std::string(600'000, '0') + '1';
  for (const std::string& text :
       {merges + "optimizer: *a59", fmt::format("model.widths: [&a {}, {}]", digits, repeated("*a", 99'000))}) {
    CHECK_THROWS_WITH(from_yaml(text), ContainsSubstring("its aliases stand for over 8388608 bytes"));
  }
  std::string chain = "a0: &a0 {lr: 1}\n";
  for (int i = 1; i < 200; ++i) chain += fmt::format("a{0}: &a{0} {{<<: *a{1}}}\n", i, i - 1);
  CHECK_THROWS_WITH(from_yaml(chain + "optimizer: *a199"), ContainsSubstring("nested over 100 deep"));
  CHECK_THROWS_WITH(from_yaml(fmt::format("note: {}\ndata: {}", digits, repeated("${note}", 1000))),
                    ContainsSubstring("may stand for 1048576 bytes"));
}

struct Described : support::Line {
  explicit Described(const Config& config) { save_hyperparameters(config_state(config)); }
  torch::Tensor training_step(const support::Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEST_CASE("The hparams.yaml of any config gives that config again, and so does --print-config", "[config]") {
  std::mt19937_64 random{5};
  const std::vector<std::string> pieces{"a", " ", "\"",   "'",    "\\", "\n", "\t",  ": ",
                                        "#", "é", "null", "\x01", "{",  "$",  "---", "😀"};
  for (int round = 0; round < 50; ++round) {
    Config config;
    for (auto count = random() % 6; count > 0; --count) config.note += pieces[random() % pieces.size()];
    config.model.dropout = std::uniform_real_distribution<float>{}(random);
    config.model.widths.resize(random() % 4, static_cast<int>(random()));
    config.optimizer.lr = round == 0 ? HUGE_VAL : std::pow(10.0, -static_cast<double>(random() % 30) / 2);
    config.pause = std::chrono::milliseconds{random() % 100'000};
    if (round % 3 != 0) config.seed = random();
    config.trainer.limit_train_batches = round % 2 == 0 ? Limit{1} : Limit{1.0};
    const support::TempDir dir;
    Described model{config};
    Trainer<>{{.max_steps = 1}}.with(CsvLogger{dir.path()}).fit(model, support::batches(1));
    std::string printed = fulmen::detail::config::config_text(config_state(config));
    CAPTURE(printed);
    for (const Config& again :
         {parsed({"--config", dir / "lightning_logs/version_0/hparams.yaml"}), from_yaml(printed)}) {
      CHECK(identical(config_state(again), config_state(config)));
      CHECK(std::tie(again.note, again.model.dropout, again.pause, again.seed) ==
            std::tie(config.note, config.model.dropout, config.pause, config.seed));
    }
    printed = printed.substr(printed.find("\nseed"), 300);
    printed[random() % printed.size()] = pieces[random() % pieces.size()].front();
    CHECK_NOTHROW(fuzz::config(printed));
  }
}

}  // namespace

}  // namespace config_test
