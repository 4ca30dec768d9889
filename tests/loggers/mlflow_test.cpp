#include "support/pch.hpp"

#include <fulmen/base/os/memory.hpp>
#include <fulmen/loggers/mlflow/outbox.hpp>

#include "support/file_size_limit.hpp"
#include "support/files.hpp"
#include "support/line.hpp"
#include "support/mlflow.hpp"
#include "support/ranks.hpp"
#include "support/warnings.hpp"

namespace mlflow_test {

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using fulmen::detail::mlflow::Client;
using nlohmann::json;
using support::batches;

/// A fresh experiment on the real server, and what that says of it.
struct Experiment {
  std::string uri = support::mlflow_server();
  std::string name = "tést & " + fulmen::detail::unique_name();
  support::TempDir unsent;

  Experiment() {
    if (uri.empty()) SKIP("no MLflow server runs. ./dev test starts one.");
  }

  [[nodiscard]] MlflowLoggerOptions by(const std::string& address, std::chrono::milliseconds timeout = 1min) const {
    return {.experiment = name, .finish_timeout = timeout, .tracking_uri = address, .unsent_dir = unsent.path()};
  }

  [[nodiscard]] std::vector<std::filesystem::path> unsent_files() const {
    return {std::filesystem::directory_iterator{unsent.path()}, {}};
  }

  [[nodiscard]] json runs() const {
    Client client{uri, {}};
    const json id = client.get("experiments/get-by-name", "experiment_name", name)["experiment"]["experiment_id"];
    return client.post("runs/search", {{"experiment_ids", json::array({id})}}).value("runs", json::array());
  }

  [[nodiscard]] json only_run() const {
    const json all = runs();
    REQUIRE(all.size() == 1);
    return all[0];
  }

  /// The steps at which "step_squared" has its right value.
  [[nodiscard]] std::vector<int> steps() const {
    const std::string id = only_run()["info"]["run_id"];
    const json history =
        Client{uri, {}}.get("metrics/get-history", "max_results=25000&metric_key=step_squared&run_id", id);
    std::vector<int> found;
    for (const json& point : history.value("metrics", json::array())) {
      if (const int step = point["step"]; point["value"] == step * step) found.push_back(step);
    }
    std::ranges::sort(found);
    return found;
  }
};

std::vector<int> up_to(int end) {
  std::vector<int> steps(static_cast<std::size_t>(end));
  std::iota(steps.begin(), steps.end(), 0);
  return steps;
}

json by_key(const json& entries) {
  json found = json::object();
  for (const json& entry : entries) found[entry.at("key").get<std::string>()] = entry.value("value", json{});
  return found;
}

struct Logging : support::Line {
  std::function<void(std::int64_t)> at_step = [](std::int64_t) {};

  torch::Tensor training_step(const support::Batch& batch) {
    const std::int64_t step = context().global_step();
    log("step_squared", step * step);
    at_step(step);
    return loss(batch);
  }
  void test_step(const support::Batch& /*batch*/) { log("test_loss", 0.5); }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

void fit(Logging& model, int steps, const MlflowLoggerOptions& options) {
  Trainer<>{{.log_every_n_steps = 1, .max_steps = steps}}.with(MlflowLogger{options}).fit(model, batches(5));
}

/// Saves after every 50 steps.
void fit(Logging& model, int steps, const MlflowLoggerOptions& options, const std::filesystem::path& folder,
         const RunOptions& from = {}) {
  Trainer<>{{.log_every_n_steps = 1, .max_steps = steps}}
      .with(ModelCheckpoint{{.dirpath = folder, .every_n_train_steps = 50}}, MlflowLogger{options})
      .fit(model, batches(5), from);
}

std::string all_warnings() { return fmt::to_string(fmt::join(support::Warnings::messages(), "\n")); }

/// Sets a variable while it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_{name} {
    setenv(name, value.c_str(), 1);
  }  // NOLINT(*-mt-unsafe)
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }  // NOLINT(*-mt-unsafe)

 private:
  const char* name_;
};

TEST_CASE("MLflow gets parameters, metrics, the status and the best checkpoint", "[mlflow]") {
  const Experiment experiment;
  const support::TempDir dir;
  const support::Warnings warnings;
  Logging model;
  State hparams{{"optimizer", {{"lr", 0.5}, {"name", "a \"b\"\n"}}}, {"long", std::string(7000, 'x')}};
  for (int i = 0; i < 150; ++i) hparams[fmt::format("p{}", i)] = i;
  model.save_hyperparameters(hparams);
  model.at_step = [&](std::int64_t) {
    for (const char* name : {"acc@1", "acc#1", "../up/", "größe", "λ→"}) model.log(name, 1);
    model.log("nan", NAN);
    model.log("low", -HUGE_VAL);
  };
  auto trainer = Trainer<>{{.log_every_n_steps = 1, .max_steps = 200}}.with(
      ModelCheckpoint{{.dirpath = dir.path(), .every_n_train_steps = 100, .filename = "at {step}"}},
      MlflowLogger{{.experiment = experiment.name,
                    .log_best_checkpoint = true,
                    .run_name = "first",
                    .tags = {{"rig", "7"}},
                    .tracking_uri = experiment.uri + "/"}});
  trainer.fit(model, batches(5));
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
  trainer.test(model, batches(1));
  CHECK_THAT(warnings.messages(), Catch::Matchers::IsEmpty());

  json run = experiment.only_run();
  const std::string id = callback<MlflowLogger>(trainer).run_id();
  CHECK(run["info"]["run_id"] == id);
  CHECK(run["info"]["run_name"] == "first");
  CHECK(by_key(run["data"]["tags"])["rig"] == "7");
  json params = by_key(run["data"]["params"]);
  CHECK(params.size() == 153);
  CHECK(params["optimizer/lr"] == "0.5");
  CHECK(params["optimizer/name"] == "a \"b\"\n");
  json metrics = by_key(run["data"]["metrics"]);
  for (const char* name : {"acc_1", "acc_1_2", "_./up_", "größe", "_ce_bb_e2_86_92"}) CHECK(metrics[name] == 1);
  CHECK(metrics["nan"] == "NaN");
  CHECK(metrics["low"] < -1e308);
  CHECK(metrics["test_loss"] == 0.5);
  CHECK(experiment.steps() == up_to(200));
  json files = Client{experiment.uri, {}}.get("artifacts/list", "path=checkpoints&run_id", id)["files"];
  CHECK(files[0]["path"] == "checkpoints/at step=200.ckpt");
  CHECK(files[0]["file_size"] == file_size(dir / "at step=200.ckpt"));
}

TEST_CASE("A fit that fails says so to MLflow, and continues its run when it is resumed", "[mlflow]") {
  const Experiment experiment;
  const support::TempDir dir;
  const support::Warnings warnings;
  const Variable uri{"MLFLOW_TRACKING_URI", experiment.uri};
  const Variable name{"MLFLOW_EXPERIMENT_NAME", experiment.name};
  const auto fit_from = [&](Logging& model, const RunOptions& options) {
    Trainer<>{{.log_every_n_steps = 1, .max_steps = 10}}
        .with(ModelCheckpoint{{.dirpath = dir.path()}}, MlflowLogger{})
        .fit(model, batches(5), options);
  };
  Logging model;
  model.save_hyperparameters(State{{"lr", 0.5}, {"width", 3}});
  model.at_step = [](std::int64_t step) {
    if (step == 7) throw std::runtime_error{"no luck"};
  };
  CHECK_THROWS_WITH(fit_from(model, {}), "no luck");
  Trainer<>{}.with(MlflowLogger{}).test(model, batches(1), {.ckpt_path = latest_checkpoint(dir.path())});
  CHECK(experiment.only_run()["info"]["status"] == "FAILED");
  Logging resumed;
  resumed.save_hyperparameters(State{{"lr", 0.25}, {"width", 3}});
  fit_from(resumed, {.ckpt_path = latest_checkpoint(dir.path())});
  const json tags = by_key(experiment.only_run()["data"]["tags"]);
  CHECK(tags.value("changed.lr", "") == "0.25");
  CHECK_FALSE(tags.contains("changed.width"));
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
  CHECK(experiment.steps() == up_to(10));
  {
    const Variable id{"MLFLOW_RUN_ID", experiment.only_run()["info"]["run_id"]};
    fit(resumed, 1, {});
    CHECK(experiment.steps().size() == 11);
  }
  fit(resumed, 1, {});
  CHECK(experiment.runs().size() == 2);
  fit(resumed, 1, {.finish_timeout = 3s, .run_id = "absent", .unsent_dir = experiment.unsent.path()});
  CHECK_THAT(all_warnings(), ContainsSubstring("absent not found"));
  CHECK(experiment.unsent_files().size() == 1);
}

TEST_CASE("After a kill and a resume MLflow has each value once", "[mlflow]") {
  using fulmen::detail::environment_variable;
  Experiment experiment;
  Logging model;
  if (support::is_rank()) {
    experiment.name = environment_variable("TEST_EXPERIMENT");
    const MlflowLoggerOptions options = experiment.by(environment_variable("TEST_RELAY"));
    const int last_sent = std::stoi(support::scenario());
    model.at_step = [&](std::int64_t step) {
      if (step == last_sent) {
        support::wait_until([&] { return !experiment.runs().empty() && std::ssize(experiment.steps()) == step; });
        fulmen::detail::write_text_file(environment_variable("TEST_MODE"), "down");
      }
      if (step < 170) return;
      support::wait_until([] { return latest_checkpoint(support::job_folder()).has_value(); });
      std::filesystem::remove(experiment.unsent.path());
      std::raise(SIGKILL);
    };
    fit(model, 200, options, support::job_folder());
  }
  Client{experiment.uri, {}}.post("experiments/create", {{"name", experiment.name}});
  const support::Relay relay{FULMEN_PYTHON};
  support::Job job;
  const char* last_sent = GENERATE("30", "170");  // before the last checkpoint, and after it
  CAPTURE(last_sent);
  REQUIRE_THAT(
      job.run(
          1, last_sent,
          {{"TEST_EXPERIMENT", experiment.name}, {"TEST_RELAY", relay.uri()}, {"TEST_MODE", relay.folder / "mode"}}),
      ContainsSubstring("signal 9"));
  fit(model, 200, experiment.by(experiment.uri), job.folder(), {.ckpt_path = latest_checkpoint(job.folder())});
  CHECK(experiment.steps() == up_to(200));
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
}

TEST_CASE("MLflow gets no mean of an epoch that a signal has cut short", "[mlflow]") {
  const Experiment experiment;
  Logging model;
  model.at_step = [&](std::int64_t step) {
    model.log("mean", step, {.on_epoch = true, .on_step = false});
    if (step == 7) model.context().request_stop(StopReason::signal);
  };
  fit(model, 20, experiment.by(experiment.uri));
  CHECK(experiment.steps() == up_to(8));
  CHECK(by_key(experiment.only_run()["data"]["metrics"])["mean"] == 2);  // of the steps 0 to 4
  CHECK(experiment.only_run()["info"]["status"] == "KILLED");
}

TEST_CASE("What MLflow lacks at the end of a fit is kept, and arrives once", "[mlflow]") {
  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  const support::TempDir dir;
  const support::Warnings warnings;
  relay.set_mode("down");
  Logging model;
  model.save_hyperparameters(State{{"lr", 0.5}});
  fit(model, 100, experiment.by(relay.uri(), 0s), dir.path());
  const std::filesystem::path file = experiment.unsent_files().at(0);
  CHECK_THAT(all_warnings(), ContainsSubstring(file.string()));
  const MlflowLogger logger{experiment.by(relay.uri())};
  CHECK_THROWS_AS(logger.send_unsent(file), IoError);
  relay.set_mode("");

  int steps = 100;
  SECTION("with the next run on that server") {
    fit(model, 1, {.tracking_uri = experiment.uri, .unsent_dir = experiment.unsent.path()});
    CHECK(exists(file));
    fit(model, 1, {.tracking_uri = relay.uri(), .unsent_dir = experiment.unsent.path()});
  }
  SECTION("with a resume that trains on") {
    steps = 120;
    fit(model, steps, experiment.by(relay.uri()), dir.path(), {.ckpt_path = latest_checkpoint(dir.path())});
    CHECK_FALSE(exists(file));
  }
  SECTION("with a resume elsewhere that has nothing left to train, and then on request") {
    fit(model, steps, experiment.by(experiment.uri), dir.path(), {.ckpt_path = latest_checkpoint(dir.path())});
    CHECK(experiment.steps() == up_to(steps));
    const json ended = experiment.only_run()["info"]["end_time"];
    logger.send_unsent(file);
    CHECK(experiment.only_run()["info"]["end_time"] == ended);
  }
  CHECK(experiment.steps() == up_to(steps));
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
  CHECK(by_key(experiment.only_run()["data"]["params"])["lr"] == "0.5");
  CHECK(experiment.unsent_files().empty());
}

TEST_CASE("MlflowLogger takes a state without values, and refuses strange ones", "[mlflow]") {
  MlflowLogger logger{{.tracking_uri = "http://127.0.0.1:1"}};
  State state{{"id", ""}, {"key", "0f"}};  // as 0.2.0 saved it
  logger.load_state_dict(state);
  CHECK(logger.state_dict().at("key").as<std::string>() == "0f");
  for (const at::Tensor& values :
       {torch::zeros({1, 4}), torch::zeros({4}, at::kLong), torch::ones({1, 4}, at::kLong)}) {
    state["unsent"] = State{{"names", std::vector<std::string>{"loss"}}, {"values", values}};
    CHECK_THROWS_AS(logger.load_state_dict(state), StateError);
  }
}

TEST_CASE("What MLflow refuses is tried again, and holds nothing else up", "[mlflow]") {
  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  const support::Warnings warnings;
  Client{experiment.uri, {}}.post("experiments/create", {{"name", experiment.name}});
  relay.set_mode("picky");
  Logging model;
  model.save_hyperparameters(State{{"squared", true}});
  model.at_step = [&](std::int64_t step) {
    model.log("größe_squared", 1);
    model.log("zeal", step);
    if (step != 10) return;
    support::wait_until([&] {
      const json runs = experiment.runs();
      return !runs.empty() && by_key(runs[0]["data"].value("metrics", json::array()))["zeal"] == 9;
    });
    CHECK(experiment.steps().empty());
    relay.set_mode("");
  };
  fit(model, 20, experiment.by(relay.uri()));
  CHECK(experiment.steps() == up_to(20));
  json data = experiment.only_run()["data"];
  CHECK(by_key(data["metrics"]).size() == 4);  // with the epoch, and none under a second spelling
  CHECK(by_key(data["params"]).contains("squared"));
  CHECK(warnings.messages().size() == 1);
  CHECK(experiment.unsent_files().empty());
}

TEST_CASE("MLflow's reason is passed on, and its wish for a pause is met", "[mlflow]") {
  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  const support::Warnings warnings;
  const auto reason = [](const std::string& uri) -> std::string {
    try {
      return Client{uri, {}}.get("experiments/get", "experiment_id", "0").dump();
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  Logging model;
  SECTION("a host name that the server does not allow") {
    relay.set_mode("misnamed");
    CHECK_THAT(reason(relay.uri()), ContainsSubstring("403: Invalid Host header") && !ContainsSubstring("TOKEN"));
  }
  SECTION("a workspace, which this server does not have") {
    const Variable workspace{"MLFLOW_WORKSPACE", " team-a\n"};
    CHECK_THAT(reason(experiment.uri), ContainsSubstring("workspaces are not enabled"));
    reason(relay.uri());
    CHECK_THAT(relay.requests(), Catch::Matchers::EndsWith("[] team-a\n"));
  }
  SECTION("credentials that the server repeats") {
    relay.set_mode("echo");
    const std::string uri = "http://me:p%2F%22%3F%3E@" + relay.uri().substr(7);
    CHECK(reason(uri) == "HTTP 400: \\x1b[2JBasic ***= me:*** me:***");
    CHECK_THAT(relay.requests(), ContainsSubstring("[Basic bWU6cC8iPz4=]"));
  }
  SECTION("a new address, or a pause that outlasts finish_timeout") {
    const auto [mode, message] = GENERATE(std::pair{"moved", "308: it leads to https://127.0.0.2:1/new. If"},
                                          std::pair{"busy", "429: slow down"});
    relay.set_mode(mode);
    fit(model, 1, experiment.by(relay.uri(), 20s));
    CHECK_THAT(all_warnings(), ContainsSubstring(message));
    CHECK(std::ranges::count(relay.requests(), '\n') == 1);
    CHECK(experiment.unsent_files().size() == 1);
  }
}

TEST_CASE("A checkpoint goes to the server of its experiment's artifacts, and credentials only if that is trusted",
          "[mlflow]") {
  const Experiment experiment;
  const support::Relay store{FULMEN_PYTHON, {"--authorization", "Bearer s3cret"}};
  const support::TempDir dir;
  const support::Warnings warnings;
  const Variable token{"MLFLOW_TRACKING_TOKEN", "s3cret"};
  Client{experiment.uri, {}}.post(
      "experiments/create",
      {{"name", experiment.name}, {"artifact_location", "mlflow-artifacts" + store.uri().substr(4) + "/far"}});
  MlflowLoggerOptions options = experiment.by(experiment.uri);
  options.log_best_checkpoint = true;
  Logging model;
  fit(model, 50, options, dir / "first");
  CHECK_THAT(store.requests(), Catch::Matchers::StartsWith("PUT /api/2.0/mlflow-artifacts/artifacts/far/") &&
                                   !ContainsSubstring("s3cret"));
  CHECK_THAT(all_warnings(), ContainsSubstring("give it as artifact_server"));
  options.artifact_server = store.uri();
  fit(model, 50, options, dir / "second");
  CHECK_THAT(store.requests(), ContainsSubstring(".ckpt [Bearer s3cret]"));
  CHECK(warnings.messages().size() == 1);
}

TEST_CASE("An outage of MLflow gives one warning, and loses nothing", "[mlflow]") {
  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  const support::Warnings warnings;
  const std::string mode = GENERATE("down", "forgetful");
  const int start = GENERATE(0, 5);
  CAPTURE(mode, start);
  Logging model;
  MlflowLogger logger{{.experiment = experiment.name, .tracking_uri = relay.uri()}};
  if (start == 0) relay.set_mode(mode);
  model.at_step = [&](std::int64_t step) {
    if (step == start && start > 0) {
      support::wait_until([&] { return !logger.run_id().empty(); });
      relay.set_mode(mode);
    }
    if (step < 1199) return;
    std::this_thread::sleep_for(1500ms);  // for several attempts
    relay.set_mode("");
  };
  Trainer<>{{.log_every_n_steps = 1, .max_steps = 1200}}.with(std::ref(logger)).fit(model, batches(400));
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("Training goes on"));
  CHECK(experiment.steps() == up_to(1200));
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
}

TEST_CASE("The end of a fit does not wait for an MLflow that never answers", "[mlflow]") {
  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  relay.set_mode("silent");
  const support::Warnings warnings;
  Logging model;
  fit(model, 7, experiment.by(relay.uri(), 200ms));
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("still lacks 14 values and the end of the run"));
}

/// How many of this process's threads block SIGPIPE.
int threads_without_sigpipe() {
  int count = 0;
  for (const auto& thread : std::filesystem::directory_iterator{"/proc/self/task"}) {
    std::ifstream status{thread.path() / "status"};
    for (std::string line; std::getline(status, line);) count += line == "SigBlk:\t0000000000001000" ? 1 : 0;
  }
  return count;
}

TEST_CASE("A request to MLflow raises no SIGPIPE, and leaves the program's own alone", "[mlflow]") {
  const fulmen::detail::SignalWatch watch{SIGPIPE};
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  close(ends[0]);
  {
    const fulmen::detail::QuietBrokenPipes quiet;
    CHECK(write(ends[1], "x", 1) == -1);
  }
  CHECK_FALSE(watch.arrived());

  const Experiment experiment;
  const support::Relay relay{FULMEN_PYTHON};
  const support::Warnings warnings;
  relay.set_mode("silent");
  const int before = threads_without_sigpipe();
  Logging model;
  model.at_step = [&](std::int64_t) {
    support::wait_until([&] { return exists(relay.folder / "requests"); });
    CHECK(threads_without_sigpipe() == before + 1);
    CHECK(write(ends[1], "x", 1) == -1);
  };
  fit(model, 1, experiment.by(relay.uri(), 0s));
  CHECK(watch.arrived());
  close(ends[1]);
}

TEST_CASE("Values that wait for MLflow keep their order, and take no memory", "[mlflow]") {
  fulmen::detail::mlflow::Backlog backlog;
  [[maybe_unused]] const std::int64_t before = fulmen::detail::resident_bytes().value();
  for (std::int64_t step = 0; step < 1'000'500; ++step) backlog.push({.step = step});
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)    // they keep memory that has been freed
  CHECK(fulmen::detail::resident_bytes().value() - before < 8 << 20);  // the values are 32 MB
#endif
  std::int64_t next = 0;
  for (; backlog.size() > 0; backlog.pop()) {
    for (const auto& point : backlog.oldest()) next += point.step == next ? 1 : 0;
  }
  CHECK(next == 1'000'500);
}

TEST_CASE("Values that wait for MLflow stay in memory if the disk is full", "[mlflow]") {
  fulmen::detail::mlflow::Backlog backlog;
  {
    const support::FileSizeLimit limit{40'000};  // one batch
    for (std::int64_t step = 0; step < 3000; ++step) backlog.push({.step = step});
  }
  CHECK(backlog.size() == 3000);
  CHECK(backlog.batch(0).back().step == 999);
  CHECK(backlog.batch(2).back().step == 2999);
}

TEST_CASE("MLflow's certificate is verified, and credentials go nowhere else", "[mlflow]") {
  const Experiment experiment;
  const support::TempDir dir;
  const support::Relay relay{FULMEN_PYTHON, {"--tls", "--authorization", "Bearer s3cret"}};
  Logging model;
  const auto warnings_of = [&](const std::string& uri, std::chrono::milliseconds timeout) {
    const support::Warnings warnings;
    const std::filesystem::path folder = dir / fulmen::detail::unique_name();
    MlflowLoggerOptions options = experiment.by(uri, timeout);
    options.unsent_dir = folder;
    fit(model, 50, options, folder);
    return all_warnings();
  };
  const Variable token{"MLFLOW_TRACKING_TOKEN", "s3cret"};
  CHECK_THAT(warnings_of("https://me:s3cret@" + relay.uri().substr(8), 1s),
             ContainsSubstring("not trusted") && !ContainsSubstring("s3cret"));
  {
    const Variable insecure{"MLFLOW_TRACKING_INSECURE_TLS", "true"};
    CHECK(warnings_of(relay.uri(), 30s).empty());
  }
  const Variable certificate{"MLFLOW_TRACKING_SERVER_CERT_PATH", relay.folder / "certificate.pem"};
  CHECK(warnings_of(relay.uri(), 30s).empty());
  CHECK(experiment.runs().size() == 2);
  const Variable wrong{"MLFLOW_TRACKING_TOKEN", "s3cret2"};
  CHECK_THAT(warnings_of(relay.uri(), 1s), ContainsSubstring("HTTP 401") && !ContainsSubstring("s3cret"));
  for (const auto& entry : std::filesystem::recursive_directory_iterator{dir.path()}) {
    if (entry.is_regular_file()) CHECK_THAT(support::read_bytes(entry), !ContainsSubstring("s3cret"));
  }

  const support::Relay basic{FULMEN_PYTHON, {"--authorization", "Basic bWU6cHc="}};  // me:pw
  const Variable user{"MLFLOW_TRACKING_USERNAME", "me"};
  const Variable password{"MLFLOW_TRACKING_PASSWORD", "pw"};
  CHECK(warnings_of(basic.uri(), 30s).empty());
  CHECK_THROWS_WITH(MlflowLogger{{.tracking_uri = "sqlite:///mlflow.db"}}, ContainsSubstring("mlflow server"));
  CHECK_THROWS_WITH(MlflowLogger{{.tracking_uri = "https://me:s3cret/@127.0.0.1"}},
                    ContainsSubstring("%2F") && !ContainsSubstring("s3cret"));
}

}  // namespace

}  // namespace mlflow_test
