// Every optimizer, clipping, scaler, average and metric against a plain float64 formula, in every type and at sizes
// around the width of a vector.

#include "support/pch.hpp"

#include <complex>
#include <numeric>

#include "optim/formulas.hpp"
#include "support/line.hpp"
#include "support/warnings.hpp"

namespace formulas_test {

namespace {

using namespace formulas;
using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using torch::Tensor;

void for_each_case(const std::function<void(std::mt19937&, std::int64_t, at::ScalarType)>& check) {
  std::mt19937 random{15};
  for (const at::ScalarType type : types) {
    for (const std::int64_t size : sizes) {
      CAPTURE(c10::toString(type), size);
      check(random, size, type);
    }
  }
}

Values mapped(Values values, const std::function<double(double)>& function) {
  std::ranges::transform(values, values.begin(), function);
  return values;
}

/// Its gradient is the batch.
struct Weights : Module {
  Tensor weight;
  double lr;

  Weights(const Tensor& first, double rate) : weight{register_parameter("weight", first.clone())}, lr{rate} {}
  Tensor training_step(const Tensor& gradient) const { return torch::real((weight * gradient.conj()).sum()); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = lr}}; }
};

TEST_CASE("SGD, Adam and AdamW follow their formulas in every type", "[optim]") {
  const std::vector<std::string> faults = optimizer_faults();
  CAPTURE(faults);
  CHECK(faults.empty());
}

TEST_CASE("LBFGS makes its first move in every real type, and refuses the others", "[optim]") {
  for_each_case([](std::mt19937& random, std::int64_t size, at::ScalarType type) {
    const Tensor weight = random_tensor(random, size, type).requires_grad_();
    if (weight.is_complex()) {
      CHECK_THROWS_WITH(optim::LBFGS{std::vector{weight}}, ContainsSubstring("not real"));
      return;
    }
    const Values before = values_of(weight);
    const Values sizes_before = mapped(before, [](double value) { return std::abs(value); });
    const double length = 0.5 * std::min(1.0, 1 / std::accumulate(sizes_before.begin(), sizes_before.end(), 0.0));
    optim::LBFGS{std::vector{weight}, {.lr = 0.5, .max_iter = 1}}.step([&] {
      weight.mutable_grad() = weight.detach().clone();
      return weight.detach().square().sum() / 2;
    });
    CHECK(distance(values_of(weight), mapped(before, [&](double value) { return value * (1 - length); })) <=
          2 * spacing(type));
  });
}

TEST_CASE("Clipping and the loss scaler follow their formulas in every type", "[optim]") {
  for_each_case([](std::mt19937& random, std::int64_t size, at::ScalarType type) {
    const Tensor gradient = random_tensor(random, size, type);
    const Values values = values_of(gradient);
    const auto clipped = [&](ClipAlgorithm algorithm, double limit) {
      const Tensor weight = torch::zeros_like(gradient).requires_grad_();
      weight.mutable_grad() = gradient.clone();
      clip_gradients({weight}, {.algorithm = algorithm, .limit = limit});
      return values_of(weight.grad());
    };
    const double factor =
        0.25 / (std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0)) + 1e-6);
    CHECK(distance(clipped(ClipAlgorithm::norm, 0.25), mapped(values, [&](double x) { return x * factor; })) <=
          4 * factor * spacing(type));
    CHECK(clipped(ClipAlgorithm::value, 0.75) == mapped(values, [](double x) { return std::clamp(x, -0.75, 0.75); }));

    Weights model{torch::zeros_like(gradient), 1};
    StandalonePrecision scaler{Fp16Mixed{{.init_scale = 8}}, model};
    optim::SGD optimizer = model.configure_optimizers();
    model.weight.mutable_grad() = gradient * 8;
    CHECK(scaler.optimizer_step(optimizer));
    model.weight.mutable_grad() = gradient * 8;
    model.weight.grad()[size - 1] = HUGE_VAL;
    CHECK_FALSE(scaler.optimizer_step(optimizer));
    CHECK(values_of(model.weight) == mapped(values, std::negate{}));
  });
}

TEST_CASE("WeightAveraging follows its formula in every type", "[optim]") {
  for_each_case([](std::mt19937& random, std::int64_t size, at::ScalarType type) {
    const auto decay = size % 2 == 0 ? std::optional{0.75} : std::nullopt;
    Weights model{random_tensor(random, size, type), 0.25};
    auto trainer = Trainer<>{}.with(WeightAveraging{{.decay = decay}});
    auto run = trainer.start(model);
    Values average(values_of(model.weight).size());
    for (int count = 1; count <= 3; ++count) {
      run.step(random_tensor(random, size, type));
      const double share = decay && count > 1 ? 10.0 / (count + 18) : 1.0 / count;
      const Values trained = values_of(model.weight);
      for (std::size_t i = 0; i < average.size(); ++i) average[i] += share * (trained[i] - average[i]);
    }
    run.finish();
    CHECK(distance(values_of(model.weight), average) <= 2 * spacing(type));
  });
}

TEST_CASE("A complex weight is averaged, scaled, clipped and cast", "[optim]") {
  const Tensor gradient = torch::view_as_complex(torch::tensor({{3.0F, 4.0F}}));
  const auto after = [&](auto trainer, std::size_t steps) {
    Weights model{torch::zeros_like(gradient), 1};
    trainer.fit(model, std::vector(steps, gradient));
    return model.weight;
  };
  CHECK(values_of(after(Trainer<>{{.max_epochs = 1}}.with(WeightAveraging{}), 3)) == Values{-6, -8});
  using Scaled = Trainer<Cpu, SingleDevice, Fp16Mixed>;
  CHECK(values_of(after(Scaled{{.max_epochs = 1}}, 1)) == Values{-3, -4});
  CHECK(values_of(after(
            Scaled{{.gradient_clip_algorithm = ClipAlgorithm::value, .gradient_clip_val = 1, .max_epochs = 1}}, 1)) ==
        Values{-1, -1});

  Weights model{gradient, 1};
  StandalonePrecision wide{Fp64{}, model};
  CHECK(model.weight.scalar_type() == at::kComplexDouble);
  CHECK(wide.convert_input(gradient).scalar_type() == at::kComplexDouble);
  CHECK_THROWS_WITH(wide.log("z", gradient), ContainsSubstring("'z' is complex"));
}

TEST_CASE("Metrics follow their formulas in every type, or refuse it", "[metrics]") {
  const support::Warnings of_absent_classes;
  for_each_case([](std::mt19937& random, std::int64_t size, at::ScalarType type) {
    const Tensor scores = random_tensor(random, size, type);
    const Tensor targets = random_tensor(random, size, type);
    const Tensor labels = torch::real(targets).gt(0).to(at::kLong);
    const Tensor logits = torch::stack({torch::zeros_like(scores), scores}, 1);
    const std::map<std::string, std::function<Metric()>> all{
        {"accuracy", [&] { return metrics::accuracy(logits, labels); }},
        {"auroc", [&] { return metrics::auroc(scores, labels); }},
        {"f1", [&] { return metrics::f1_score(scores, labels, {.threshold = 0}); }},
        {"mae", [&] { return metrics::mean_absolute_error(scores, targets); }},
        {"mean", [&] { return metrics::mean(scores); }},
        {"mse", [&] { return metrics::mean_squared_error(scores, targets); }},
        {"perplexity", [&] { return metrics::perplexity(logits, labels); }},
        {"precision", [&] { return metrics::precision(scores, labels, {.threshold = 0}); }},
        {"r2", [&] { return metrics::r2_score(scores, targets); }},
        {"recall", [&] { return metrics::recall(scores, labels, {.threshold = 0}); }},
        {"weighted", [&] { return metrics::mean(scores, targets.abs()); }}};
    if (scores.is_complex()) {
      for (const auto& metric : all) CHECK_THROWS_WITH(metric.second(), ContainsSubstring("takes real tensors"));
      CHECK_THROWS_WITH(metrics::confusion_matrix(logits, labels), ContainsSubstring("takes real tensors"));
      return;
    }

    const Values x = values_of(scores);
    const Values y = values_of(targets);
    const auto mean = [&](const std::function<double(double, double)>& term) {
      return std::inner_product(x.begin(), x.end(), y.begin(), 0.0, std::plus{}, term) / static_cast<double>(size);
    };
    const auto share = [&](bool says, bool is) {
      return mean([&](double a, double b) { return (a > 0) == says && (b > 0) == is; });
    };
    const auto ratio = [](double part, double whole) { return whole == 0 ? 0 : part / whole; };
    const double hits = share(true, true);
    const double positives = hits + share(false, true);
    const double center = mean([](double, double b) { return b; });
    const double squares = mean([](double a, double b) { return (a - b) * (a - b); });
    const double outranked = mean([&](double a, double b) {
      return mean([&](double c, double d) { return b > 0 && d < 0 ? (1 + (a > c) - (a < c)) / 2.0 : 0; });
    });
    std::map<std::string, double> expected{
        {"accuracy", hits + share(false, false)},

        {"f1", ratio(2 * hits, hits + share(true, false) + positives)},
        {"mae", mean([](double a, double b) { return std::abs(a - b); })},
        {"mean", mean([](double a, double) { return a; })},
        {"mse", squares},
        {"perplexity", std::exp(mean([](double a, double b) { return std::log1p(std::exp(b > 0 ? -a : a)); }))},
        {"precision", ratio(hits, hits + share(true, false))},
        {"recall", ratio(hits, positives)},
        {"weighted", mean([](double a, double b) { return a * std::abs(b); }) /
                         mean([](double, double b) { return std::abs(b); })}};
    if (const double pairs = positives * (share(true, false) + share(false, false)); pairs > 0) {
      expected["auroc"] = outranked / pairs;
    } else {
      CHECK(std::isnan(all.at("auroc")().value()));
    }
    if (size > 1) expected["r2"] = 1 - (squares / mean([&](double, double b) { return (b - center) * (b - center); }));
    for (const auto& [name, value] : expected) {
      CAPTURE(name);  // perplexity takes its logarithms in float32
      CHECK_THAT(all.at(name)().value(), WithinAbs(value, name == "perplexity" && type != at::kDouble ? 1e-6 : 1e-11));
    }
    CHECK(distance(values_of(metrics::confusion_matrix(logits, labels).compute() / size),
                   {share(false, false), share(true, false), share(false, true), hits}) < 1e-15);
  });
}

TEST_CASE("R2 is 0 for targets that are all alike, however they round", "[metrics]") {
  for (const std::int64_t rows : {3, 7, 100, 12345}) {
    const Tensor targets = torch::full({rows}, 0.1, at::kDouble);
    CHECK(metrics::r2_score(targets + 0.01, targets).value() == 0);
    const Tensor rounded_apart = targets + 0.2 - 0.2;
    CHECK((metrics::r2_score(targets + 0.01, targets) + metrics::r2_score(targets + 0.01, rounded_apart)).value() == 0);
  }
}

}  // namespace

}  // namespace formulas_test
