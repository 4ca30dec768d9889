#include "support/pch.hpp"

#include "support/line.hpp"
#include "support/warnings.hpp"

namespace debugging_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

struct Watching : support::Line {
  std::vector<float> trained;
  int validated = 0;
  std::function<Tensor(const Tensor&)> extra = [](const Tensor& rows) { return rows.sum(); };

  Tensor training_step(const Tensor& rows) {
    trained.push_back(rows[0].item<float>());
    return extra(rows * bias);
  }
  void validation_step(const Tensor& /*rows*/) { ++validated; }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEST_CASE("overfit_batches repeats the same batches of a shuffled loader", "[trainer]") {
  const TensorLoader data{torch::arange(40.0), {.batch_size = 2, .seed = 1, .shuffle = true}};
  for (const Limit limit : {Limit{2}, Limit{0.1}}) {
    Watching model;
    Trainer<>{{.max_epochs = 3, .num_sanity_val_steps = 0, .overfit_batches = limit}}.fit(model, data, data);
    const float first = model.trained.at(0);
    const float second = model.trained.at(1);
    CHECK(first != second);
    CHECK(model.trained == std::vector{first, second, first, second, first, second});
    CHECK(model.validated == 6);
  }
  const support::Warnings warnings;
  Watching model;
  Trainer<>{{.max_epochs = 1, .overfit_batches = 1}}.fit(model, Generate{[] { return std::optional{torch::rand(2)}; }});
  CHECK_THAT(warnings.messages().at(0), ContainsSubstring("cannot make this data repeat"));
  CHECK_THROWS_WITH(Trainer<>{{.overfit_batches = -1}}.fit(model, data), ContainsSubstring("overfit_batches must be"));
}

struct Rooted : support::Line {
  Tensor training_step(const Tensor& rows) { return (rows * bias).abs().sqrt().sum(); }
  auto configure_optimizers() { return optim::SGD{parameters()}; }
};

TEMPLATE_TEST_CASE("detect_anomaly names the operation whose gradient is NaN", "[trainer]", SingleDevice, Compiled) {
  std::vector<Tensor> data(8, torch::ones(2));
  data.push_back(torch::zeros(2));
  Rooted model;
  CHECK_THROWS_WITH((Trainer<Cpu, TestType>{{.detect_anomaly = true, .max_epochs = 1}}.fit(model, data)),
                    ContainsSubstring("'AbsBackward0' returned nan"));
  CHECK(model.bias.isfinite().item<bool>());
  CHECK_FALSE(torch::autograd::AnomalyMode::is_enabled());
  Trainer<Cpu, TestType>{{.max_epochs = 1, .on_non_finite = NonFinite::warn}}.fit(model, data);
  CHECK(model.bias.isnan().item<bool>());
}

TEST_CASE("find_batch_size finds the largest that fits, and leaves no trace", "[trainer]") {
  const Tensor data = torch::ones(100);
  const Trainer<> trainer;
  Watching model;
  // [find-batch-size]
  const auto loader_of = [&](std::int64_t size) { return TensorLoader{data, {.batch_size = size}}; };
  const std::int64_t largest = find_batch_size(trainer, model, loader_of);
  // [/find-batch-size]
  CHECK(largest == 100);
  CHECK(find_batch_size(trainer, model, loader_of, {.max_size = 23}) == 23);
  CHECK(find_batch_size(trainer, model, [&](std::int64_t size) {
          return TensorLoader{data, {.batch_size = size, .drop_last = true}};
        }) == 100);
  for (const std::int64_t most : {1, 37, 64}) {
    model.extra = [=](const Tensor& rows) {
      if (rows.size(0) > most) throw std::bad_alloc{};
      return rows.sum() * torch::rand({});
    };
    seed_everything(1);
    CHECK(find_batch_size(trainer, model, loader_of) == most);
    const Tensor next = torch::rand({});
    seed_everything(1);
    CHECK(next.equal(torch::rand({})));
  }
  CHECK(support::distance(model, support::Line{}) == 0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // they end a program that asks for so much
  model.extra = [](const Tensor& rows) { return rows.sum() + torch::empty({rows.size(0) > 5 ? 1LL << 58 : 0}).sum(); };
  CHECK(find_batch_size(trainer, model, loader_of) == 5);
#endif
  model.extra = [](const Tensor& rows) { return rows.view({1}).sum(); };
  CHECK_THROWS_WITH(find_batch_size(trainer, model, loader_of), ContainsSubstring("invalid for input of size 2"));
}

}  // namespace

}  // namespace debugging_test
