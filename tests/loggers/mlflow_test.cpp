#include "support/pch.hpp"

#include <fulmen/base/os/memory.hpp>

#include "support/files.hpp"
#include "support/line.hpp"
#include "support/mlflow.hpp"
#include "support/warnings.hpp"

namespace {

using namespace fulmen;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using support::batches;

/// A fresh experiment on the real server, and what that says of it.
struct Experiment {
  std::string uri = support::mlflow_server();
  std::string name = "tést & " + fulmen::detail::unique_name();

  Experiment() {
    if (uri.empty()) SKIP("no MLflow server runs. ./dev test starts one.");
  }

  [[nodiscard]] json runs() const {
    fulmen::detail::mlflow::Client client{uri, {}};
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
    const json history = fulmen::detail::mlflow::Client{uri, {}}.get(
        "metrics/get-history", "max_results=25000&metric_key=step_squared&run_id", id);
    std::vector<int> found;
    for (const json& point : history.at("metrics")) {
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
  json files =
      fulmen::detail::mlflow::Client{experiment.uri, {}}.get("artifacts/list", "path=checkpoints&run_id", id)["files"];
  CHECK(files[0]["path"] == "checkpoints/at step=200.ckpt");
  CHECK(files[0]["file_size"] == file_size(dir / "at step=200.ckpt"));
}

TEST_CASE("A fit that fails says so to MLflow, and continues its run when it is resumed", "[mlflow]") {
  const Experiment experiment;
  const support::TempDir dir;
  const Variable uri{"MLFLOW_TRACKING_URI", experiment.uri};
  const Variable name{"MLFLOW_EXPERIMENT_NAME", experiment.name};
  const auto fit_from = [&](Logging& model, const RunOptions& options) {
    Trainer<>{{.log_every_n_steps = 1, .max_steps = 10}}
        .with(ModelCheckpoint{{.dirpath = dir.path()}}, MlflowLogger{})
        .fit(model, batches(5), options);
  };
  Logging model;
  model.at_step = [](std::int64_t step) {
    if (step == 5) throw std::runtime_error{"no luck"};
  };
  CHECK_THROWS_WITH(fit_from(model, {}), "no luck");
  Trainer<>{}.with(MlflowLogger{}).test(model, batches(1), {.ckpt_path = latest_checkpoint(dir.path())});
  CHECK(experiment.only_run()["info"]["status"] == "FAILED");
  Logging resumed;
  fit_from(resumed, {.ckpt_path = latest_checkpoint(dir.path())});
  CHECK(experiment.only_run()["info"]["status"] == "FINISHED");
  CHECK(experiment.steps() == up_to(10));
  {
    const Variable id{"MLFLOW_RUN_ID", experiment.only_run()["info"]["run_id"]};
    fit(resumed, 1, {});
    CHECK(experiment.steps().size() == 11);
  }
  fit(resumed, 1, {});
  CHECK(experiment.runs().size() == 2);
  const support::Warnings warnings;
  fit(resumed, 1, {.run_id = "absent"});
  CHECK_THAT(warnings.messages().at(0), ContainsSubstring("gets nothing more") && ContainsSubstring("absent"));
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
  fit(model, 7, {.finish_timeout = 200ms, .tracking_uri = relay.uri()});
  REQUIRE(warnings.messages().size() == 1);
  CHECK_THAT(warnings.messages()[0], ContainsSubstring("still lacks 14 values and the final status"));
}

TEST_CASE("Values that wait for MLflow keep their order, and take no memory", "[mlflow]") {
  fulmen::detail::mlflow::Backlog backlog;
  const std::int64_t before = fulmen::detail::resident_bytes().value_or(0);
  for (std::int64_t step = 0; step < 1'000'500; ++step) backlog.push({.step = step});
  CHECK(fulmen::detail::resident_bytes().value_or(0) - before < 8 << 20);  // they are 32 MB
  std::int64_t next = 0;
  while (backlog.size() > 0) {
    for (const auto& point : backlog.take()) next += point.step == next ? 1 : 0;
  }
  CHECK(next == 1'000'500);
}

TEST_CASE("MLflow's certificate is verified, and credentials go nowhere else", "[mlflow]") {
  const Experiment experiment;
  const support::TempDir dir;
  const support::Relay relay{FULMEN_PYTHON, {"--tls", "--authorization", "Bearer s3cret"}};
  Logging model;
  const auto warnings_of = [&](const std::string& uri, std::chrono::milliseconds timeout) {
    const support::Warnings warnings;
    Trainer<>{{.log_every_n_steps = 1, .max_steps = 5}}
        .with(ModelCheckpoint{{.dirpath = dir / fulmen::detail::unique_name()}},
              MlflowLogger{{.experiment = experiment.name, .finish_timeout = timeout, .tracking_uri = uri}})
        .fit(model, batches(5));
    return fmt::to_string(fmt::join(support::Warnings::messages(), "\n"));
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
}

}  // namespace
