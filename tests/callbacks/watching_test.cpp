#include "support/pch.hpp"

#include <thread>

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include "support/line.hpp"
#include "support/temp_dir.hpp"

// ProgressBar and Profiler.
// Compiled alone, since the profile has the namespaces of its classes.

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Matches;
using support::Batch;
using support::Lines;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Lines lines_in(const File& file) {
  REQUIRE(std::fseek(file.get(), 0, SEEK_SET) == 0);
  Lines lines;
  for (std::array<char, 500> line{}; std::fgets(line.data(), line.size(), file.get()) != nullptr;) {
    lines.emplace_back(line.data()).pop_back();
  }
  return lines;
}

struct Talkative : support::Line {
  bool chooses = false;
  torch::Tensor training_step(const Batch& batch) {
    log("one", 1, {.prog_bar = chooses});
    log("two\n", 2);
    return loss(batch);
  }
  void validation_step(const Batch&) { log("val", 0.5); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

void fit_with(const ProgressBarOptions& options, bool chooses = false) {
  Talkative model;
  model.chooses = chooses;
  const auto data = support::batches(3);
  Trainer<>{{.max_epochs = 2, .num_sanity_val_steps = 0}}.with(ProgressBar{options}).fit(model, data, data);
}

TEST_CASE("a progress line gives rate and time left, and never passes its width", "[callbacks]") {
  using fulmen::detail::ProgressLine;
  const Metrics metrics{{"a_long_name", 0.123456}, {"b", 2}};
  CHECK(ProgressLine{"E", 25, 100, 25, 10}.text(metrics, true, 200) ==
        "E [====            ] 25/100  2.5 it/s  0:30 left  a_long_name 0.1235  b 2");
  CHECK(ProgressLine{"E", 50, 1000, 2, 10}.text({}, false, 200) == "E 50/1000  5.0 s/it  1:19:10 left");
  CHECK(ProgressLine{"E", 9000, std::nullopt, 9000, 9}.text(metrics, true, 35) == "E 9000  1000 it/s  in 0:09  b 2");
  CHECK(ProgressLine{"Epoch", 1, 2}.text(metrics, true, 4) == "Epoc");
}

TEST_CASE("ProgressBar writes plain lines to a file, by the clock and not per step", "[callbacks]") {
  const File file{std::tmpfile(), std::fclose};
  SECTION("a line per epoch") {
    fit_with({.refresh = 1h, .stream = file.get()});
    const Lines lines = lines_in(file);
    REQUIRE(lines.size() == 2);
    CHECK_THAT(lines[1], Matches(R"(Epoch 2/2 3/3  .*  in \d+:\d\d  one 1  two\\x0a 2  val 0.5)"));
  }
  SECTION("and one per batch if the clock allows") {
    fit_with({.refresh = 0s, .stream = file.get()});
    CHECK(lines_in(file).size() == 14);  // two epochs of 3 training batches, 3 of validation and a closing line
  }
  SECTION("with the chosen metrics only") {
    fit_with({.metrics = {"val"}, .refresh = 1h, .stream = file.get()}, /*chooses=*/true);
    CHECK(lines_in(file).at(0).ends_with("  one 1  val 0.5"));
  }
}

TEST_CASE("ProgressBar redraws in place on a terminal", "[callbacks]") {
  const File screen{::fdopen(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK), "r"), std::fclose};
  REQUIRE((screen && ::grantpt(::fileno(screen.get())) == 0 && ::unlockpt(::fileno(screen.get())) == 0));
  File terminal{::fdopen(::open(::ptsname(::fileno(screen.get())), O_WRONLY | O_NOCTTY), "w"), std::fclose};
  ::setenv("TERM", "xterm", 1);
  fit_with({.refresh = 0s, .stream = terminal.get()});
  terminal.reset();
  std::string text(4096, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), screen.get()));
  CHECK_THAT(text, ContainsSubstring("\r\x1b[KEpoch 1/2 [=====           ] 1/3"));
  CHECK(std::ranges::count(text, '\n') == 2);
}

struct Sleeper {
  void on_train_batch_end() { std::this_thread::sleep_for(2ms); }
};

TEST_CASE("Profiler counts and times each party's hooks, and writes a trace", "[callbacks]") {
  const support::TempDir folder;
  const File file{std::tmpfile(), std::fclose};
  Talkative model;
  const auto data = support::batches(4);
  auto trainer = Trainer<Cpu, SingleDevice, Fp16Mixed>{{.accumulate_grad_batches = 2, .max_epochs = 1}}.with(
      Sleeper{}, Profiler{{.stream = file.get(), .trace_path = folder / "trace.json"}});
  for (int fits = 0; fits < 2; ++fits) trainer.fit(model, data);

  std::map<std::string, Profiler::Row> rows;
  for (const Profiler::Row& row : callback<Profiler>(trainer).rows()) {
    rows[fmt::format("{}.{}", row.owner, row.name)] = row;
  }
  const auto counted = [&](const std::string& name) { return std::tuple{rows.at(name).section, rows.at(name).calls}; };
  CHECK(counted("Talkative.training_step") == std::tuple{Section::module, 4L});
  CHECK(counted("Sleeper.on_train_batch_end") == std::tuple{Section::callback, 4L});
  CHECK(counted("Fp16Mixed.optimizer_step") == std::tuple{Section::accelerator, 2L});
  CHECK(counted(".data") == std::tuple{Section::loop, 4L});
  CHECK(counted(".backward") == std::tuple{Section::loop, 4L});
  CHECK(counted(".update") == std::tuple{Section::loop, 2L});
  CHECK(rows.at("Sleeper.on_train_batch_end").self_seconds >= 0.008);
  const Profiler::Row& wrapper = rows.at("Fp16Mixed.optimizer_step");
  CHECK(wrapper.seconds - wrapper.self_seconds > rows.at(".update").seconds);

  const Lines table = lines_in(file);
  CHECK(table.size() == 2 * (rows.size() + 4));
  CHECK_THAT(table.at(0), Matches("Loop +calls +total ms +self ms +mean us"));
  const auto events = nlohmann::json::parse(std::ifstream{folder / "trace.json"}).at("traceEvents");
  CHECK(std::ranges::count_if(events, [](const nlohmann::json& event) {
          return event.at("name") == "Sleeper.on_train_batch_end" && event.at("ph") == "X" && event.at("dur") >= 2000;
        }) == 4);
}

TEST_CASE("callback finds one by type and number, and with keeps the first trainer whole", "[callbacks]") {
  struct Numbered {
    int number;
    void on_fit_start() {}
  };
  Numbered lent{2};
  const auto first = Trainer<>{}.with(Numbered{1}, Sleeper{});
  auto second = first.with(std::ref(lent), std::optional<Numbered>{});
  CHECK(callback<Numbered>(first).number == 1);
  CHECK(callback<Numbered>(second).number == 1);
  CHECK(&callback<Numbered, 1>(second) == &lent);
  CHECK_FALSE(callback<Numbered, 2>(second).has_value());
}

TEST_CASE("Profiler's trace stops at max_trace_events", "[callbacks]") {
  const support::TempDir folder;
  Talkative model;
  const auto data = support::batches(4);
  Trainer<Cpu, SingleDevice, Fp16Mixed>{{.max_epochs = 1}}
      .with(Sleeper{}, Profiler{{.max_trace_events = 3, .stream = nullptr, .trace_path = folder / "trace.json"}})
      .fit(model, data);
  CHECK(nlohmann::json::parse(std::ifstream{folder / "trace.json"}).at("traceEvents").size() == 3);
}

}  // namespace
