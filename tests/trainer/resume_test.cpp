#include "support/pch.hpp"

#include <csignal>
#include <cstdlib>

#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/callbacks/emergency_checkpoints.hpp>
#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/optim.hpp>
#include <fulmen/policies/precision/cast.hpp>
#include <fulmen/policies/precision/fp16_mixed.hpp>
#include <fulmen/trainer.hpp>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace resume_test {

namespace {

namespace fs = std::filesystem;
namespace optim = fulmen::optim;
using Catch::Matchers::ContainsSubstring;
using fulmen::RunContext;
using fulmen::State;
using fulmen::StopReason;
using support::identical;

using Ids = torch::Tensor;  // a batch is the numbers of its rows

torch::Tensor features(const Ids& ids) { return (ids.unsqueeze(1) * torch::tensor({0.7F, 1.9F, 3.1F})).sin(); }

struct Model : fulmen::Module {
  torch::nn::Sequential body;
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));

  explicit Model(double dropout)
      : body{
            register_module("body", torch::nn::Sequential{torch::nn::Linear(torch::nn::LinearOptions{3, 8}.bias(false)),
                                                          torch::nn::BatchNorm1d(8), torch::nn::Dropout(dropout)})} {}

  torch::Tensor loss_on(const Ids& ids) {
    const auto x = features(ids);
    return (head(body->forward(x).tanh()).to(torch::kFloat) - x.sum(1, true)).square().mean();
  }
  torch::Tensor training_step(const Ids& ids, std::int64_t /*batch_idx*/, std::int64_t /*optimizer_idx*/) {
    auto loss = loss_on(ids);
    log("train_loss", loss, {.on_epoch = true});
    return loss;
  }
  void validation_step(const Ids& ids) { log("val_loss", loss_on(ids) + 0.001 * torch::rand({})); }
  auto configure_optimizers() {
    return std::tuple{optim::Scheduled{optim::AdamW{body->parameters(), {.lr = 0.05}},
                                       optim::ExponentialLR{{.gamma = 0.9}},
                                       {.interval = fulmen::Interval::step}},
                      optim::Scheduled{optim::SGD{head->parameters(), {.lr = 0.1, .momentum = 0.9}},
                                       optim::ReduceLROnPlateau{{.factor = 0.5, .patience = 1, .threshold = 0.99}},
                                       {.monitor = "train_loss_epoch"}}};
  }
};

/// Keeps the run's history in its own checkpointed state, and interrupts the run or takes snapshots of it.
struct Witness {
  static constexpr auto order = fulmen::CallbackOrder::checkpoint;

  fs::path folder;
  std::optional<std::size_t> signal_after_batch{};
  bool takes_snapshots = false;
  std::vector<fs::path> snapshots{};
  std::vector<Ids> rows{};
  State::List metrics{};
  State outcome{};

  void note(auto& run) {
    if (run.sanity_checking() || run.epoch_cut_short()) return;
    State values = State::Dict{};
    for (const auto& [name, value] : run.metrics()) values[name] = value;
    metrics.push_back(values);
    if (takes_snapshots) run.save_checkpoint(snapshots.emplace_back(folder / fmt::format("{}.ckpt", metrics.size())));
  }
  void on_train_batch_end(auto& run, const auto& /*module*/, const auto& /*output*/, const Ids& batch) {
    rows.push_back(batch);
    note(run);
    if (rows.size() == signal_after_batch) std::raise(SIGTERM);
  }
  void on_validation_end(auto& run) { note(run); }
  void on_train_epoch_end(auto& run) { note(run); }
  void on_fit_end(auto& run) {
    outcome = run.collect_checkpoint();
    outcome["loop"] = outcome.at("loop").list().at(0).at("random");  // the rest holds a time
    outcome["run"] = State{};                                        // each unbroken run has its own
  }

  [[nodiscard]] std::string state_key() const { return "Witness"; }
  [[nodiscard]] State state_dict() const { return {{"rows", rows}, {"metrics", metrics}}; }
  void load_state_dict(const State& state) {
    rows = state.at("rows").as<std::vector<Ids>>();
    metrics = state.at("metrics").list();
  }
};

/// A source that neither seeks nor knows its length, shuffled by the global generator.
struct Stream {
  std::int64_t rows;
  std::vector<Ids> batches{};

  auto begin() {
    batches = torch::randperm(rows).split(4);
    return batches.begin();
  }
  auto end() { return batches.end(); }
};

struct Scenario {
  std::int64_t rows = 22;  // 6 batches, the last one short: windows of 4 and 2
  fulmen::Limit val_check_interval = 1.0;
  double dropout = 0.25;
  bool streams = false;
};

struct Outcome {
  fulmen::FitResult result;
  Witness witness;
};

/// A resumed fit starts from other weights, another shuffle and another random state.
template <class Precision = fulmen::Fp16Mixed>
Outcome fit(const Scenario& scenario, Witness witness, const std::optional<fs::path>& from = {}) {
  constexpr bool scales = std::same_as<Precision, fulmen::Fp16Mixed>;
  fulmen::seed_everything(from ? 99 : 1);
  Model model{scenario.dropout};
  const fulmen::TensorLoader train{torch::arange(scenario.rows), {.batch_size = 4, .shuffle = true}};
  const fulmen::TensorLoader val{torch::arange(100, 106), {.batch_size = 4}};
  Precision precision;
  if constexpr (scales) precision = Precision{{.growth_factor = 16, .growth_interval = 2, .init_scale = 16384}};
  auto trainer =
      fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, Precision>{
          {.accumulate_grad_batches = 4, .max_epochs = 9, .val_check_interval = scenario.val_check_interval},
          {},
          {},
          precision}
          .with(fulmen::EarlyStopping{{.min_delta = 100, .monitor = "val_loss", .patience = 3}}, std::ref(witness),
                fulmen::CheckpointOnSignal{{.path = witness.folder / "interrupted.ckpt"}});
  fulmen::FitResult result;
  if constexpr (scales) {
    if (scenario.streams) result = trainer.fit(model, Stream{scenario.rows}, val, {.ckpt_path = from});
  }
  if (!scenario.streams) result = trainer.fit(model, train, val, {.ckpt_path = from});
  return {result, witness};
}

/// Weights, optimizers, schedules, scaler, generator, callbacks, and the history of rows and metrics.
void check_same(const Outcome& resumed, const Outcome& whole) {
  CHECK(resumed.result.stop_reason == whole.result.stop_reason);
  CHECK(resumed.result.current_epoch == whole.result.current_epoch);
  CHECK(resumed.result.metrics == whole.result.metrics);
  for (const auto& entry : whole.witness.outcome.dict()) {
    CAPTURE(entry.first);
    CHECK(identical(resumed.witness.outcome.at(entry.first), entry.second));
  }
}

Scenario any_scenario() { return GENERATE(Scenario{}, Scenario{.val_check_interval = 5}, Scenario{.streams = true}); }

TEST_CASE("A run resumes exactly from every batch, validation and epoch", "[checkpoint]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  const Scenario scenario = any_scenario();
  CAPTURE(scenario.val_check_interval.count().has_value(), scenario.streams);
  const Outcome whole = fit(scenario, {.folder = dir.path(), .takes_snapshots = true});

  // The run is one in which everything has something to lose.
  REQUIRE(whole.result.stop_reason == StopReason::early_stopping);
  REQUIRE(whole.witness.snapshots.size() >= 24);
  const State& outcome = whole.witness.outcome;
  const auto updates = outcome.at("lr_schedulers").list().at(0).at("last_epoch").as<int>();
  REQUIRE((updates > 2 && updates < whole.result.global_step));  // the scaler dropped some
  REQUIRE(outcome.at("optimizer_states").list().at(1).at("param_groups").list().at(0).at("lr").as<double>() < 0.1);

  check_same(fit(scenario, {.folder = dir.path()}), whole);  // saving changes nothing
  for (const fs::path& snapshot : whole.witness.snapshots) {
    CAPTURE(snapshot.filename());
    check_same(fit(scenario, {.folder = dir.path()}, snapshot), whole);
  }
  CHECK(support::Warnings::messages().empty() == !scenario.streams);
  for (const std::string& message : support::Warnings::messages())
    CHECK_THAT(message, ContainsSubstring("cannot seek"));
}

TEST_CASE("A run that a signal stops after every batch ends as an unbroken one", "[checkpoint]") {
  const support::TempDir dir;
  const support::Warnings warnings;
  const Scenario scenario = any_scenario();
  CAPTURE(scenario.val_check_interval.count().has_value(), scenario.streams);
  const Outcome whole = fit(scenario, {.folder = dir.path()});
  CHECK(support::names_in(dir.path()).empty());

  for (std::size_t batch = 1; batch <= whole.witness.rows.size(); ++batch) {
    const Outcome part =
        fit(scenario, {.folder = dir.path(), .signal_after_batch = batch}, fulmen::latest_checkpoint(dir.path()));
    REQUIRE(part.result.stop_reason == StopReason::signal);
    REQUIRE(part.witness.rows.size() == batch);
  }
  check_same(fit(scenario, {.folder = dir.path()}, fulmen::latest_checkpoint(dir.path())), whole);
}

struct TwoGroups : torch::nn::Module {
  torch::nn::Linear layer;
  std::array<double, 2> rates;

  explicit TwoGroups(std::array<double, 2> its_rates, std::int64_t width = 3)
      : layer{register_module("layer", torch::nn::Linear(width, 1))}, rates{its_rates} {}

  torch::Tensor training_step(const Ids& ids) { return (layer(features(ids)) - 1).square().mean(); }
  auto configure_optimizers() {
    using torch::optim::AdamOptions;
    return torch::optim::Adam{
        std::vector<torch::optim::OptimizerParamGroup>{{{layer->weight}, std::make_unique<AdamOptions>(rates[0])},
                                                       {{layer->bias}, std::make_unique<AdamOptions>(rates[1])}}};
  }
};

constexpr const char* folder_variable = "FULMEN_TEST_RESUME_FOLDER";

TEST_CASE("The second process of a resumed run", "[.]") {
  const char* variable = std::getenv(folder_variable);
  if (variable == nullptr) SKIP("another test starts this one");
  const fs::path folder = variable;
  const Outcome resumed = fit({.rows = 80}, {.folder = folder}, folder / "interrupted.ckpt");
  fulmen::write_checkpoint(folder / "outcome.ckpt", {{"outcome", resumed.witness.outcome}});

  TwoGroups model{{0.1, 0.01}};
  fulmen::Trainer<> trainer;
  auto run = trainer.start(model, {.ckpt_path = folder / "adam.ckpt"});
  run.step(torch::arange(8));
  run.save_checkpoint(folder / "adam_after.ckpt");
}

TEST_CASE("A run resumes exactly in a new process", "[checkpoint]") {
  const support::TempDir dir;
  const Outcome whole = fit({.rows = 80}, {.folder = dir.path()});
  REQUIRE(fit({.rows = 80}, {.folder = dir.path(), .signal_after_batch = 7}).witness.rows.size() == 7);

  TwoGroups model{{0.1, 0.01}};
  fulmen::Trainer<> trainer;
  auto run = trainer.start(model);
  for (int step = 0; step < 3; ++step) run.step(torch::arange(8));
  run.save_checkpoint(dir / "adam.ckpt");
  run.step(torch::arange(8));

  setenv(folder_variable, dir.path().c_str(), 1);
  const bool passed = support::run_program(
      {"/proc/self/exe", "The second process of a resumed run", "--out", (dir / "report").string()});
  unsetenv(folder_variable);
  INFO(support::read_bytes(dir / "report"));
  REQUIRE(passed);

  const State outcome = fulmen::read_checkpoint(dir / "outcome.ckpt").at("outcome");
  CHECK(identical(outcome, whole.witness.outcome));
  const auto rows = outcome.at("callbacks").at("Witness").at("rows").as<std::vector<Ids>>();
  CHECK(std::get<0>(torch::cat(at::TensorList{rows}.slice(0, 20)).sort()).equal(torch::arange(80)));

  const State after = fulmen::read_checkpoint(dir / "adam_after.ckpt");
  const State::List& groups = after.at("optimizer_states").list().at(0).at("param_groups").list();
  CHECK(groups.at(0).at("lr").as<double>() == 0.1);
  CHECK(groups.at(1).at("lr").as<double>() == 0.01);
  CHECK(identical(after.at("state_dict"), fulmen::detail::to_state(fulmen::state_dict(model))));
}

TEST_CASE("A checkpoint that does not fit leaves the model as it was", "[checkpoint]") {
  const support::TempDir dir;
  fulmen::Trainer<> trainer;
  TwoGroups trained{{0.1, 0.01}};
  trainer.start(trained).save_checkpoint(dir / "a.ckpt");
  State checkpoint = fulmen::read_checkpoint(dir / "a.ckpt");

  const auto check_refused = [&](std::int64_t width, const std::string& cause) {
    TwoGroups model{{0.1, 0.01}, width};
    const auto before = torch::nn::utils::parameters_to_vector(model.parameters());
    fulmen::write_checkpoint(dir / "a.ckpt", checkpoint);
    CHECK_THROWS_MATCHES(trainer.start(model, {.ckpt_path = dir / "a.ckpt"}), fulmen::IoError,
                         Catch::Matchers::MessageMatches(ContainsSubstring(cause)));
    CHECK(identical(torch::nn::utils::parameters_to_vector(model.parameters()), before));
  };
  check_refused(5, "'layer.weight' has shape [1, 3], the model's [1, 5]");
  checkpoint["optimizer_states"] = State::List{};
  check_refused(3, "it has 0 optimizer(s)");
  checkpoint = State{{"state_dict", checkpoint.at("state_dict")}};
  check_refused(3, "holds no state of a run to resume");
}

TEST_CASE("A failed load undoes the precision's cast", "[checkpoint]") {
  const support::TempDir dir;
  fulmen::write_checkpoint(dir / "other.ckpt", {{"state_dict", State::Dict{}}});
  TwoGroups model{{0.1, 0.01}};
  const auto before = model.layer->weight.clone();
  const auto load = [&](fulmen::detail::Loading& loading) {
    fulmen::detail::cast_module(model, torch::kBFloat16);
    fulmen::detail::restore_weights(model, loading.checkpoint, loading.reader.fetcher());
  };
  CHECK_THROWS_AS(fulmen::detail::with_checkpoint(model, dir / "other.ckpt", false, false, "", load), fulmen::IoError);
  CHECK(identical(model.layer->weight, before));
}

TEST_CASE("A resumed fit validates on the rows and the noise of an unbroken one", "[checkpoint]") {
  const support::TempDir dir;
  const bool from_hook = GENERATE(false, true);
  struct Drawing : fulmen::Module {
    static auto val_dataloader() {
      const auto add_noise = [](const Ids& ids, torch::Generator& generator) {
        return ids + torch::rand(ids.sizes(), generator);
      };
      return fulmen::TensorLoader{torch::arange(64.F), {.batch_size = 4, .shuffle = true}, add_noise};
    }
    static auto train_dataloader() { return fulmen::TensorLoader{torch::ones(4)}; }
    torch::Tensor training_step(const Ids& ids) { return (weight * ids).sum(); }
    void validation_step(const Ids& ids) { seen.push_back(ids); }
    auto configure_optimizers() { return optim::SGD{parameters()}; }

    torch::Tensor weight = register_parameter("weight", torch::ones(1));
    std::vector<Ids> seen;
  };
  const auto validated = [&](std::int64_t steps, const std::optional<fs::path>& from) {
    Drawing model;
    fulmen::Trainer<> trainer{{.limit_val_batches = 2, .max_steps = steps, .num_sanity_val_steps = 0}};
    auto run = trainer.start(model, {.ckpt_path = from});
    if (from_hook) run.fit();
    if (!from_hook) run.fit(Drawing::train_dataloader(), Drawing::val_dataloader());
    run.save_checkpoint(dir / "last.ckpt");
    return State(model.seen);
  };
  fulmen::seed_everything(1);
  const State unbroken = validated(8, {});
  REQUIRE(unbroken.list().size() == 4);
  fulmen::seed_everything(1);
  REQUIRE(validated(2, {}).list().empty());
  fulmen::seed_everything(2);
  CHECK(identical(validated(8, dir / "last.ckpt"), unbroken));
}

TEST_CASE("Signal handlers are the program's again after a fit", "[checkpoint]") {
  const support::TempDir dir;
  static volatile std::sig_atomic_t hosts_count = 0;
  const auto earlier = std::signal(SIGTERM, [](int) { hosts_count = hosts_count + 1; });
  CHECK(fit({}, {.folder = dir.path(), .signal_after_batch = 2}).result.stop_reason == StopReason::signal);
  CHECK(hosts_count == 0);
  std::raise(SIGTERM);
  CHECK(hosts_count == 1);
  std::signal(SIGTERM, earlier);

  CHECK_THROWS_WITH(fit({}, {.folder = dir / "interrupted.ckpt"}), ContainsSubstring("cannot create its folder"));
  CHECK_THROWS_WITH(fulmen::CheckpointOnSignal({.signals = {SIGKILL}}), ContainsSubstring("can be caught"));
}

// version1.ckpt is this scenario's interrupted.ckpt after batch 15, as the first release wrote it. Never write it anew.
TEST_CASE("A checkpoint of format version 1 resumes", "[checkpoint]") {
  const support::TempDir dir;
  const fs::path fixture = FULMEN_SOURCE_DIR "/tests/trainer/version1.ckpt";
  const Scenario scenario{.dropout = 0};
  const State saved = fulmen::read_checkpoint(fixture);
  CHECK(saved.at("fulmen_format_version").as<int>() == 1);
  CHECK(saved.at("global_step").as<int>() == 4);

  const Outcome whole = fit<fulmen::Fp32>(scenario, {.folder = dir.path()});
  const Outcome resumed = fit<fulmen::Fp32>(scenario, {.folder = dir.path()}, fixture);
  CHECK(resumed.result.stop_reason == StopReason::early_stopping);
  CHECK(identical(State(resumed.witness.rows), State(whole.witness.rows)));
  // Another processor may have rounded the first batches differently.
  for (const auto& [name, weight] : whole.witness.outcome.at("state_dict").dict()) {
    CHECK(
        resumed.witness.outcome.at("state_dict").at(name).as<at::Tensor>().allclose(weight.as<at::Tensor>(), 0, 1e-5));
  }
}

}  // namespace

}  // namespace resume_test
