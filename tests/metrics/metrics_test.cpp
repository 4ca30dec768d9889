#include "support/pch.hpp"

#include <nlohmann/json.hpp>

#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/metrics.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/policies/distributed/data_parallel.hpp>
#include <fulmen/trainer.hpp>

#include "support/temp_dir.hpp"
#include "support/warnings.hpp"

namespace metrics_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using fulmen::Metric;
using torch::Tensor;
namespace metrics = fulmen::metrics;

Tensor tensor_of(const nlohmann::json& recorded) {
  return torch::tensor(recorded.at("values").get<std::vector<double>>(), torch::kDouble)
      .view(recorded.at("shape").get<std::vector<std::int64_t>>())
      .to(recorded.at("integer").get<bool>() ? torch::kLong : torch::kDouble);
}

/// The metric that the recorder calls `key`.
Metric measure(const std::string& key, const Tensor& first, const Tensor& second) {
  using metrics::Average;
  const std::map<std::string, Average> averages{
      {"macro", Average::macro}, {"micro", Average::micro}, {"none", Average::none}, {"weighted", Average::weighted}};
  std::optional<fulmen::Count> classes;
  if (!first.is_floating_point()) classes = 4;
  if (key == "accuracy") return metrics::accuracy(first, second);
  if (key == "top_2") return metrics::accuracy(first, second, {.top_k = 2});
  if (key == "confusion_matrix") return metrics::confusion_matrix(first, second, {.num_classes = classes});
  if (key == "mse") return metrics::mean_squared_error(first, second);
  if (key == "mae") return metrics::mean_absolute_error(first, second);
  if (key == "r2") return metrics::r2_score(first, second);
  if (key == "weighted_mean") return metrics::mean(first, second);
  if (key == "perplexity") return metrics::perplexity(first, second);
  const Average average = averages.at(key.substr(key.find(' ') + 1));
  if (key.starts_with("auroc")) return metrics::auroc(first, second, {.average = average});
  const metrics::ClassificationOptions options{.average = average, .num_classes = classes};
  if (key.starts_with("precision")) return metrics::precision(first, second, options);
  return key.starts_with("recall") ? metrics::recall(first, second, options)
                                   : metrics::f1_score(first, second, options);
}

Metric restored(const Metric& metric) {
  Metric copy;
  copy.load_state_dict(metric.state_dict());
  return copy;
}

// [own-metric]
const fulmen::MetricFormula worst_error_formula{
    "worst error", [](const torch::Tensor& worst) { return worst; },
    [](const torch::Tensor& left, const torch::Tensor& right) { return left.maximum(right); }};

fulmen::Metric worst_error(const torch::Tensor& predictions, const torch::Tensor& targets) {
  return {worst_error_formula, (predictions - targets).abs().max()};
}
// [/own-metric]

using Batch = std::tuple<Tensor, Tensor>;

/// Its batches are scores and labels already.
struct Scorer : fulmen::Module {
  Tensor weight = register_parameter("weight", torch::zeros({}));

  Tensor training_step(const Batch& batch) {
    const auto& [scores, labels] = batch;
    log("auroc", metrics::auroc(scores, labels), {.on_epoch = true, .on_step = true});
    log("worst", worst_error(scores, labels), {.on_epoch = true, .on_step = false});
    return weight * 1;
  }
  // [log-metrics]
  void validation_step(const Batch& batch) {
    const auto& [scores, labels] = batch;
    log("val_f1", fulmen::metrics::f1_score(scores, labels));
    log("val_confusion", fulmen::metrics::confusion_matrix(scores, labels));
  }
  // [/log-metrics]
  Scorer replicate() const { return {}; }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

/// At 0.5 there are 2 true positives, a false one and a false negative. Of 9 pairs, 6 are ranked rightly.
Batch six_samples() {
  return {torch::tensor({0.875, 0.125, 0.25, 0.75, 0.625, 0.375}), torch::tensor({1, 0, 1, 0, 1, 0})};
}

}  // namespace

TEST_CASE("metrics match torchmetrics, batch by batch and through their state", "[metrics]") {
  const support::Warnings quiet;
  const auto recording = nlohmann::json::parse(std::ifstream{FULMEN_SOURCE_DIR "/tests/metrics/torchmetrics.json"});
  int compared = 0;
  for (const auto& recorded : recording.at("cases")) {
    for (const auto& [key, expected] : recorded.at("expected").items()) {
      INFO(recorded.at("name") << ": " << key);
      Metric total;
      for (const auto& batch : recorded.at("batches"))
        total = restored(total) + measure(key, tensor_of(batch[0]), tensor_of(batch[1]));
      if (key.starts_with("auroc") && !total.empty()) {  // the formula that `lightning_compatible` logs
        fulmen::State state = total.state_dict();
        state["formula"] = state.at("formula").as<std::string>() + " with zeros";
        total.load_state_dict(state);
      }
      const Tensor values = total.compute().flatten();
      if (expected.is_string()) {  // torchmetrics throws on empty input; fulmen gives what it gives for only padding
        CHECK((key == "r2" ? values.isnan() : values.eq(0)).all().item<bool>());
        continue;
      }
      REQUIRE(std::cmp_equal(values.numel(), expected.size()));
      for (std::size_t i = 0; i < expected.size(); ++i, ++compared) {
        const auto value = values[static_cast<std::int64_t>(i)].item<double>();
        if (expected[i].is_null()) {
          CHECK(std::isnan(value));
        } else {  // torchmetrics sums in float32
          CHECK_THAT(value, WithinRel(expected[i].get<double>(), 1e-6) || WithinAbs(expected[i].get<double>(), 1e-7));
        }
      }
    }
  }
  CHECK(compared > 400);
}

TEST_CASE("an empty batch changes no metric", "[metrics]") {
  const std::string key = GENERATE("accuracy", "f1_score macro", "auroc macro", "mse", "r2");
  const Tensor scores = torch::tensor({0.1, 0.8, 0.6, 0.3});
  const Tensor targets = torch::tensor({0.0, 1.0, 0.0, 1.0});
  const Metric some = measure(key, scores, targets);
  const Metric none = measure(key, scores.slice(0, 0, 0), targets.slice(0, 0, 0));
  CHECK((none + some + none).value() == some.value());
}

TEST_CASE("R2 keeps its digits when the targets lie far from zero", "[metrics]") {
  const Tensor targets = torch::arange(4, torch::kDouble) + 1e9;  // squared distances from the mean sum to 5
  Metric total;
  for (const Tensor& half : targets.chunk(2)) total += metrics::r2_score(half + 0.5, half);
  CHECK_THAT(total.value(), WithinAbs(1 - (4 * 0.25 / 5), 1e-12));
}

TEST_CASE("metrics hold no autograd graph and have no AUROC for a single class", "[metrics]") {
  const Tensor scores = torch::tensor({0.2, 0.7}, torch::requires_grad());
  CHECK_FALSE(metrics::mean(scores).compute().requires_grad());
  CHECK(std::isnan(metrics::auroc(scores, torch::tensor({1, 1})).value()));
}

TEST_CASE("metrics refuse input that would give a plausible wrong number", "[metrics]") {
  const Tensor scores = torch::eye(3);
  const Tensor labels = torch::tensor({0, 1, 2});
  const Tensor logits = torch::tensor({{-2.0}, {0.3}, {4.0}});
  const Tensor binary = torch::tensor({0, 1, 1});
  for (const char* key :
       {"accuracy", "recall macro", "recall micro", "auroc macro", "confusion_matrix", "perplexity"}) {
    INFO(key);
    CHECK_THROWS_WITH(measure(key, scores, labels + 1).compute(),
                      ContainsSubstring("1 samples have a label that is no class"));
  }
  CHECK_THROWS_WITH(metrics::f1_score(logits, binary).value(), ContainsSubstring("threshold = 0 for logits"));
  CHECK(metrics::f1_score(logits, binary, {.threshold = 0}).value() == 1);
  CHECK_THROWS_WITH(metrics::accuracy(logits.sigmoid(), logits.sigmoid()).value(), ContainsSubstring("no class"));
  CHECK_THROWS_WITH(metrics::mean_squared_error(logits, logits.flatten()), ContainsSubstring("got [3, 1] and [3]"));
  CHECK_THROWS_WITH(metrics::accuracy(scores, labels.slice(0, 1)), ContainsSubstring("Float [3, 3] and Long [2]"));
  CHECK_THROWS_WITH(metrics::accuracy(scores, labels, {.top_k = 4}), ContainsSubstring("top_k must be"));
  CHECK_THROWS_WITH(metrics::precision(labels, labels), ContainsSubstring("num_classes must be given"));
  CHECK_THROWS_WITH(metrics::precision(scores, labels, {.num_classes = 5}), ContainsSubstring("are for 3 classes"));
  CHECK_THROWS_WITH(metrics::accuracy(scores, labels) + metrics::mean(scores),
                    ContainsSubstring("cannot add 'mean' to 'accuracy'"));
  CHECK_THROWS_WITH(metrics::recall(scores, labels) + metrics::recall(torch::eye(4).slice(0, 1), labels),
                    ContainsSubstring("number of classes"));
  CHECK_THROWS_WITH(metrics::confusion_matrix(scores, labels).value(), ContainsSubstring("has 9 values"));
  CHECK_THROWS_WITH(Metric{}.value(), ContainsSubstring("nothing to compute"));
  CHECK_THROWS_AS(Metric{}.load_state_dict({{"formula", "unheard of"}, {"statistics", scores}}), fulmen::StateError);
}

TEST_CASE("AUROC does not take a batch of small logits for probabilities", "[metrics]") {
  // Class 1 leads by 0.8 and 3 where it is the target, and by 0.1 and 0.5 where it is not.
  const Metric small = metrics::auroc(torch::tensor({{0.9, 1.0}, {0.0, 0.8}}), torch::tensor({0, 1}));
  const Metric large = metrics::auroc(torch::tensor({{0.0, 3.0}, {2.0, 2.5}}), torch::tensor({1, 0}));
  CHECK((small + large).value() == 1);
}

TEST_CASE("a logged metric covers its epoch, whatever the batches and replicas", "[metrics]") {
  Scorer model;
  const fulmen::TensorLoader loader{six_samples(), {.batch_size = GENERATE(1, 4)}};
  fulmen::Trainer<fulmen::Cpu, fulmen::DataParallel> trainer{{}, fulmen::Cpu{{.devices = GENERATE(1, 3)}}};
  for (int repeat = 0; repeat < 2; ++repeat) {
    CHECK(trainer.validate(model, loader) == fulmen::Metrics{{"val_f1", 2.0 / 3},
                                                             {"val_confusion/0/0", 2},
                                                             {"val_confusion/0/1", 1},
                                                             {"val_confusion/1/0", 1},
                                                             {"val_confusion/1/1", 2}});
  }
}

TEST_CASE("a logged metric's epoch survives a resume, and starts anew afterwards", "[metrics]") {
  const support::TempDir dir;
  Scorer model;
  const auto pair = [](std::int64_t index) { return fulmen::detail::slice_batch(six_samples(), 2 * index, 2); };
  const std::int64_t stop = GENERATE(2, 3);
  fulmen::Trainer<> trainer;
  {
    auto run = trainer.start(model);
    for (std::int64_t index = 0; index < stop; ++index) run.step(pair(index));
    CHECK(run.metrics().at("auroc_step") == (stop == 2 ? 0 : 1));
    run.save_checkpoint(dir / "open.ckpt");
  }
  auto run = trainer.start(model, {.ckpt_path = dir / "open.ckpt"});
  if (stop == 2) run.step(pair(2));
  run.end_epoch();
  CHECK_THAT(run.metrics().at("auroc_epoch"), WithinAbs(6.0 / 9, 1e-15));
  CHECK(run.metrics().at("worst") == 0.75);
  run.step(pair(0));
  run.end_epoch();
  CHECK(run.metrics().at("auroc") == 1);
  CHECK(run.metrics().at("worst") == 0.125);
  CHECK_THROWS_WITH(run.log("sum", metrics::mean(model.weight), {.reduce_fx = fulmen::Reduction::sum}),
                    ContainsSubstring("Leave reduce_fx out"));
}

TEST_CASE("a resume at another number of ranks keeps a metric's partial epoch", "[metrics]") {
  const support::TempDir dir;
  Scorer model;
  fulmen::Trainer<> trainer;
  {
    auto run = trainer.start(model);
    run.log("mean", metrics::mean(torch::full({1}, 10.0)), {.on_epoch = true});
    run.step(six_samples());
    run.save_checkpoint(dir / "one.ckpt");
  }
  fulmen::State checkpoint = fulmen::read_checkpoint(dir / "one.ckpt");
  checkpoint["loop"] = fulmen::State::List(2, checkpoint.at("loop").list().at(0));
  fulmen::write_checkpoint(dir / "two.ckpt", checkpoint);

  auto run = trainer.start(model, {.ckpt_path = dir / "two.ckpt"});
  run.log("mean", metrics::mean(torch::full({1}, 2.0)), {.on_epoch = true});
  run.end_epoch();
  CHECK(run.metrics().at("mean_epoch") == (10.0 + 10 + 2) / 3);
}

TEST_CASE("ranks add up their metrics by name, also for a rank that logged nothing", "[metrics]") {
  std::array<fulmen::detail::Logbook, 3> ranks;
  for (const auto& [rank, first, rows] : {std::array{1, 0, 2}, std::array{2, 2, 4}}) {
    const auto [scores, labels] = fulmen::detail::slice_batch(six_samples(), first, rows);
    ranks.at(rank).log("auroc", metrics::auroc(scores, labels), {.on_epoch = true, .on_step = true, .sync_dist = true});
  }
  const std::vector states{ranks[0].training().state(), ranks[1].training().state(), ranks[2].training().state()};
  for (int rank = 0; rank < 3; ++rank) {
    fulmen::Metrics results;
    fulmen::Metrics report;
    ranks.at(rank).close_epoch(fulmen::detail::LoggedValues::merge(states, rank), results, report);
    CHECK_THAT(results.at("auroc_epoch"), WithinAbs(6.0 / 9, 1e-15));
    CHECK_THAT(ranks.at(rank).metrics().at("auroc_step"), WithinAbs(6.0 / 9, 1e-15));
  }
}

TEST_CASE("ignore_index leaves out the samples of another label", "[metrics]") {
  const auto scores = torch::tensor({{0.9, 0.1}, {0.8, 0.2}, {0.3, 0.7}, {0.6, 0.4}});
  const auto targets = torch::tensor({0, 9, 1, 1});
  CHECK_THAT(fulmen::metrics::accuracy(scores, targets, {.ignore_index = 9}).value(), WithinAbs(2.0 / 3, 1e-15));
  CHECK_THAT(fulmen::metrics::recall(scores, targets, {.ignore_index = 9}).value(), WithinAbs(0.75, 1e-15));
  CHECK(fulmen::metrics::auroc(scores, targets, {.ignore_index = 9}).value() == 1);
  CHECK_THAT(fulmen::metrics::perplexity(scores.log(), targets, {.ignore_index = 9}).value(),
             WithinAbs(1 / std::cbrt(0.9 * 0.7 * 0.4), 1e-6));
}

}  // namespace metrics_test
