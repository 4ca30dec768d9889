// Random options, callbacks, changes by hooks and ways to end a job: the resumed run has the weights, buffers, metrics,
// logs and checkpoints of the unbroken one.

#include "support/pch.hpp"

#include <csignal>

#include <fulmen/tensor/state_text.hpp>

#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/logs.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace any_resume_test {

namespace {

namespace fs = std::filesystem;
using support::identical;
using support::names_in;
using support::read_bytes;
using namespace fulmen;
using torch::Tensor;

enum class End : std::uint8_t { kill, signal, max_steps };

struct Plan {
  TrainerOptions options;
  ModelCheckpointOptions best;
  ModelCheckpointOptions periodic;
  bool best_is_first = false;
  std::optional<WeightAveraging> averaging;
  std::optional<EarlyStopping> early_stopping;
  // The step after which each change is made. A run has at most 20.
  std::int64_t adds_group = 0, freezes = 0, stills_norm = 0, grows_buffer = 0, sets_rate = 0, has_bad_batch = 0;
  bool shrinks_each_epoch = false;
  std::vector<std::pair<End, int>> ends;  ///< How each job but the last ends, and after how many steps or hooks.
};

Plan random_plan(unsigned seed, bool may_kill) {
  std::mt19937 random{seed};
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const auto coin = [&] { return up_to(2) == 1; };
  Plan plan;
  plan.options = {.accumulate_grad_batches = up_to(3),
                  .check_val_every_n_epoch = up_to(2),
                  .gradient_clip_val = coin() ? 0.1 : 0,
                  .log_every_n_steps = up_to(2),
                  .max_epochs = 4,
                  .on_non_finite = NonFinite::skip,
                  .val_check_interval = coin() ? Limit{2} : Limit{1.0}};
  plan.best = {.filename = "best-{step}", .monitor = "val_loss", .save_top_k = up_to(2)};
  plan.periodic = {
      .filename = "{step}", .mode = Mode::max, .monitor = "step", .save_last = true, .save_top_k = up_to(2)};
  plan.periodic.every_n_train_steps = up_to(3);
  plan.best_is_first = coin();
  if (coin())
    plan.averaging.emplace(WeightAveragingOptions{.decay = 0.5, .interval = coin() ? Interval::step : Interval::epoch});
  if (coin())
    plan.early_stopping.emplace(EarlyStoppingOptions{.min_delta = 0.05, .monitor = "val_loss", .patience = up_to(3)});
  for (std::int64_t* step :
       {&plan.adds_group, &plan.freezes, &plan.stills_norm, &plan.grows_buffer, &plan.sets_rate, &plan.has_bad_batch}) {
    *step = coin() ? up_to(7) : -1;
  }
  plan.shrinks_each_epoch = coin();
  for (int jobs = up_to(3); jobs > 0; --jobs) {
    const auto end = static_cast<End>(may_kill ? up_to(3) - 1 : up_to(2));
    plan.ends.emplace_back(end, up_to(end == End::max_steps ? 4 : 16));
  }
  return plan;
}

std::string describe(const Plan& plan) {
  std::string text = fmt::format(
      "window {}, validation each {} epochs and {} batches, saves each {}, best first {}, averages {}, stops early {}, "
      "shrinks {}, changes at {}",
      plan.options.accumulate_grad_batches, plan.options.check_val_every_n_epoch.value_or(0),
      plan.options.val_check_interval.count().value_or(0), plan.periodic.every_n_train_steps.value_or(0),
      plan.best_is_first, plan.averaging.has_value(), plan.early_stopping.has_value(), plan.shrinks_each_epoch,
      std::array{plan.adds_group, plan.freezes, plan.stills_norm, plan.grows_buffer, plan.sets_rate,
                 plan.has_bad_batch});
  for (const auto& [end, after] : plan.ends)
    text += fmt::format(", {} after {}", std::array{"kill", "signal", "max_steps"}.at(static_cast<std::size_t>(end)),
                        after);
  return text;
}

struct Net : Module {
  const Plan* plan;
  torch::nn::Linear body = register_module("body", torch::nn::Linear(3, 4));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 1));
  Tensor history = register_buffer("history", torch::zeros({1}));
  int epochs = 0;

  explicit Net(const Plan& its_plan) : plan{&its_plan} {}

  Tensor loss(const Tensor& x) {
    return torch::mse_loss(head(torch::dropout(norm(body(x)), 0.2, is_training())), x.sum(1, true));
  }
  Tensor training_step(const Tensor& x) {
    const bool is_bad = context().global_step() == plan->has_bad_batch;
    Tensor value = loss(is_bad ? x * NAN : x);
    if (!is_bad) log("loss", value, {.on_epoch = true});
    return value;
  }
  void validation_step(const Tensor& x) {
    log("val_loss", loss(x));
    log("val_noise", torch::rand({}), {.on_epoch = false, .on_step = true});
  }
  void on_train_epoch_end() {
    log("epochs", ++epochs);
    if (plan->shrinks_each_epoch) body->weight.detach().mul_(0.9);
  }
  auto configure_optimizers() {
    return optim::Scheduled{optim::AdamW{body->parameters(), {.lr = 0.05}},
                            optim::ReduceLROnPlateau{{.factor = 0.5, .patience = 0, .threshold = 0.2}},
                            {.monitor = "val_loss"}};
  }
  [[nodiscard]] State state_dict() const { return epochs; }
  void load_state_dict(const State& state) { epochs = state.as<int>(); }
};

struct Killed : std::exception {};

/// Makes the plan's changes, and ends the job.
struct Director {
  std::optional<std::pair<End, int>> end;

  void tick() {
    if (!end || end->first == End::max_steps || --end->second != 0) return;
    if (end->first == End::kill) throw Killed{};
    std::raise(SIGTERM);
  }

  void on_train_batch_end(auto& run, Net& net) {
    const auto is_due = [&](std::int64_t step) { return run.is_stepping_batch() && run.global_step() == step; };
    optim::AdamW& optimizer = run.optimizers().get();
    if (is_due(net.plan->adds_group)) {
      net.head->zero_grad();
      optimizer.add_param_group({net.head->parameters(), {.lr = 0.02}});
    }
    if (is_due(net.plan->freezes)) net.body->bias.requires_grad_(false);
    if (is_due(net.plan->stills_norm)) net.norm->eval();
    if (is_due(net.plan->grows_buffer)) net.history.set_data(torch::arange(3.0));
    if (is_due(net.plan->sets_rate)) optim::set_learning_rate(optimizer, 0, 0.03);
    tick();
  }
  void on_validation_epoch_end() { tick(); }
  void on_train_epoch_end() { tick(); }
  void on_save_checkpoint() { tick(); }
};

template <class Strategy>
std::optional<State> run_job(const Plan& plan, const fs::path& folder, std::optional<std::pair<End, int>> end) {
  Strategy strategy;  // with several ranks, this waits for the job before
  const auto from = latest_checkpoint(folder / "saved");
  seed_everything(from ? 99 : 1);
  Net net{plan};
  const TensorLoader train{torch::arange(120.0).view({40, 3}).sin(),
                           {.batch_size = 8 / strategy.world_size(), .shuffle = true}};
  const TensorLoader val{torch::arange(24.0).view({8, 3}).cos(), {.batch_size = 2}};
  TrainerOptions options = plan.options;
  if (end && end->first == End::max_steps) {
    options.max_steps = end->second + (from ? read_checkpoint(*from).at("global_step").as<int>() : 0);
  }
  std::array savers{plan.periodic, plan.best};
  for (ModelCheckpointOptions& saver : savers) saver.dirpath = folder / "saved";
  if (plan.best_is_first) std::swap(savers[0], savers[1]);
  auto trainer = Trainer<Cpu, Strategy>{options, {}, std::move(strategy)}.with(
      Director{end}, plan.averaging, plan.early_stopping, CsvLogger{folder}, TensorBoardLogger{folder},
      ModelCheckpoint{savers[0]}, ModelCheckpoint{savers[1]},
      CheckpointOnSignal{{.path = folder / "saved/signal.ckpt"}});
  try {
    State outcome{{"weights", State{}}};
    for (const auto& [name, value] : trainer.fit(net, train, val, {.ckpt_path = from}).metrics) outcome[name] = value;
    for (const auto& weight : state_dict(net)) outcome["weights"][weight.key()] = weight.value();
    trainer.accelerator().barrier("files");
    const fs::path logs = callback<CsvLogger>(trainer).log_dir();
    outcome["csv"] = read_bytes(logs / "metrics.csv");
    outcome["events"] = support::events_with(logs, "epoch");
    for (const std::string& name : names_in(folder / "saved")) {
      if (!name.starts_with("signal"))
        outcome["files"][name] = read_checkpoint(folder / "saved" / name).at("state_dict");
    }
    return outcome;
  } catch (const Killed&) {
    return std::nullopt;
  }
}

template <class Strategy>
void check_seeds(const fs::path& folder, unsigned first, unsigned count, bool may_kill = true) {
  const support::Warnings warnings;
  for (unsigned seed = first; seed < first + count; ++seed) {
    const Plan plan = random_plan(seed, may_kill);
    CAPTURE(seed, describe(plan));
    const State whole = run_job<Strategy>(plan, folder / fmt::format("whole{}", seed), std::nullopt).value();
    const fs::path broken = folder / fmt::format("broken{}", seed);
    for (const auto& end : plan.ends) run_job<Strategy>(plan, broken, end);
    const State resumed = run_job<Strategy>(plan, broken, std::nullopt).value();
    for (const auto& entry : whole.dict()) {
      CAPTURE(entry.first, fulmen::detail::yaml_value(entry.second),
              fulmen::detail::yaml_value(resumed.at(entry.first)));
      CHECK(identical(resumed.at(entry.first), entry.second));
    }
  }
}

unsigned plans(unsigned usual) {
  const char* asked = std::getenv("FULMEN_PLANS");
  return asked != nullptr ? std::stoi(asked) : usual;
}

TEST_CASE("Any run that is stopped or killed, and resumed, ends as the unbroken one", "[checkpoint]") {
  const support::TempDir dir;
  check_seeds<SingleDevice>(dir.path(), 0, plans(30));
  check_seeds<Captured>(dir.path(), 100'000, plans(30) / 5);
}

TEST_CASE("Any run on two ranks that is stopped and resumed ends as the unbroken one", "[checkpoint]") {
  if (support::passed_on({2})) return;
  check_seeds<Ddp<>>(support::job_folder(), 200'000, plans(30) / 5, /*may_kill=*/false);
}

}  // namespace

}  // namespace any_resume_test
