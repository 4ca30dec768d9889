// The program of docs/tutorial.md: it learns whether a point's two coordinates have the same sign.
// It writes into a new folder in the present one, and fails if a result is not what the tutorial says.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

// [includes]
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

using namespace fulmen;
// [/includes]

namespace {

// [module]
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

struct Classifier : Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(2, 32));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(32, 2));

  torch::Tensor forward(const torch::Tensor& points) { return head(hidden(points).relu()); }

  torch::Tensor training_step(const Batch& batch) {
    const auto& [points, labels] = batch;
    auto loss = torch::nn::functional::cross_entropy(forward(points), labels);
    log("train_loss", loss);
    return loss;
  }

  void validation_step(const Batch& batch) {
    const auto& [points, labels] = batch;
    const auto scores = forward(points);
    log("val_loss", torch::nn::functional::cross_entropy(scores, labels));
    log("val_acc", metrics::accuracy(scores, labels));
  }

  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 0.01}}; }
};
// [/module]

// [data]
Batch draw(std::int64_t rows) {
  const auto points = torch::randn({rows, 2});
  return {points, points.prod(1).gt(0).to(torch::kLong)};
}

struct Data {
  TensorLoader<Batch> train{draw(3200), {.batch_size = 64, .shuffle = true}};
  TensorLoader<Batch> val{draw(1000), {.batch_size = 256}};
};
// [/data]

// [own-callback]
/// Ends training after so many rows.
struct RowBudget {
  std::int64_t budget = unlimited;
  std::int64_t seen = 0;

  void setup() { seen = 0; }

  void on_train_batch_end(RunContext& run, auto& /*module*/, const auto& /*output*/, const Batch& batch) {
    seen += batch_size(batch).value();
    run.log("rows", seen);
    if (seen >= budget) run.request_stop();
  }

  State state_dict() const { return {{"seen", seen}}; }
  void load_state_dict(const State& state) { seen = state.at("seen").as<std::int64_t>(); }
};
// [/own-callback]

// [callbacks]
auto make_trainer(const std::filesystem::path& folder, std::int64_t rows = unlimited) {
  return Trainer<>{{.max_epochs = 6}}.with(
      ProgressBar{}, CsvLogger{folder}, EarlyStopping{{.mode = Mode::max, .monitor = "val_acc"}},
      ModelCheckpoint{{.dirpath = folder, .monitor = "val_loss", .save_last = true}}, RowBudget{.budget = rows});
}
// [/callbacks]

void require(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error{fmt::format("it is not true that {}", claim)};
}

double accuracy_by_hand(Classifier& model, const TensorLoader<Batch>& loader) {
  double right = 0;
  double rows = 0;
  for (const auto& [points, labels] : loader) {
    right += model.forward(points).argmax(1).eq(labels).sum().item<double>();
    rows += static_cast<double>(labels.size(0));
  }
  return right / rows;
}

void first_fit(const Data& data) {
  // [fit]
  Classifier model;
  Trainer<Cpu, SingleDevice, Fp32> trainer{{.gradient_clip_val = 1.0, .max_epochs = 4}};
  const FitResult result = trainer.fit(model, data.train, data.val);
  fmt::print("{} after {} updates\n", result.stop_reason, result.global_step);  // max_epochs after 200 updates
  // [/fit]
  require(result.stop_reason == StopReason::max_epochs && result.global_step == 200, "four epochs are 200 updates");

  // [validate]
  const double accuracy = trainer.validate(model, data.val).at("val_acc");
  // [/validate]
  require(accuracy > 0.95, "the model learns");
  require(accuracy == result.metrics.at("val_acc"), "validate repeats the fit's last validation");
  require(std::abs(accuracy - accuracy_by_hand(model, data.val)) < 1e-12, "val_acc counts every row once");
}

void resumed_fit(const Data& data, const std::filesystem::path& root) {
  const auto folder = root / "resumed";
  seed_everything(1);
  Classifier unbroken;
  const FitResult expected = make_trainer(root / "unbroken").fit(unbroken, data.train, data.val);

  seed_everything(1);
  // [resume]
  Classifier first;
  make_trainer(folder, 8000).fit(first, data.train, data.val);  // stops half way through the third epoch

  Classifier model;  // as in a new process
  auto trainer = make_trainer(folder);
  const FitResult result = trainer.fit(model, data.train, data.val, {.ckpt_path = latest_checkpoint(folder)});
  // [/resume]
  require(!first.head->weight.equal(unbroken.head->weight), "the budget stops the first fit early");
  require(result.global_step == expected.global_step && model.head->weight.equal(unbroken.head->weight) &&
              model.hidden->weight.equal(unbroken.hidden->weight),
          "the resumed fit ends as the unbroken one does");
  require(callback<RowBudget>(trainer).seen == 64 * result.global_step, "the callback's count survives the resume");
  require(exists(folder / "lightning_logs/version_0/metrics.csv"), "the logger writes its file");

  // [best]
  const auto& saved = callback<ModelCheckpoint>(trainer);
  const Metrics best = trainer.validate(model, data.val, {.ckpt_path = saved.best_model_path()});
  // [/best]
  require(best.at("val_loss") == saved.best_model_score(), "the best checkpoint has the best score");
}

void own_loop(const Data& data) {
  // [own-loop]
  Classifier model;
  Trainer<> trainer{{.accumulate_grad_batches = 2, .max_steps = 200}};
  auto run = trainer.start(model);
  while (!run.should_stop()) run.step(draw(32));
  const Metrics scores = run.validate(data.val);
  const FitResult result = run.finish();
  // [/own-loop]
  require(result.stop_reason == StopReason::max_steps && result.global_step == 200, "the loop ends at max_steps");
  require(scores.at("val_acc") > 0.95, "the model learns in a loop of one's own");
}

}  // namespace

int main() try {
  std::string folder = "tutorial-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error{"cannot make a folder here. Run it in one of yours."};

  seed_everything(42);
  const Data data;
  first_fit(data);
  resumed_fit(data, folder);
  own_loop(data);
  fmt::print("Logs and checkpoints are in {}\n", folder);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
