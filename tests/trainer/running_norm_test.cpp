#include "support/pch.hpp"

#include <fulmen/export_c.hpp>

#include "export/machines.hpp"
#include "support/ranks.hpp"
#include "support/temp_dir.hpp"

namespace running_norm_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;
using torch::Tensor;

struct Model : fulmen::Module {
  // [module]
  fulmen::RunningNorm norm = register_module("norm", fulmen::RunningNorm{2});
  torch::nn::Linear head = register_module("head", torch::nn::Linear(2, 1));

  torch::Tensor forward(const torch::Tensor& rows) { return head(norm(rows)); }
  // [/module]
  torch::Tensor training_step(const torch::Tensor& rows) { return forward(rows).square().mean(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.01}}; }
};

/// Like a pressure and a concentration.
Tensor offset_rows(std::int64_t count) {
  torch::manual_seed(0);
  return (torch::randn({count, 2}) * torch::tensor({0.5F, 1e-7F})) + torch::tensor({101'325.0F, 4e-4F});
}

void require_statistics(const fulmen::RunningNorm& norm, const Tensor& rows) {
  CHECK(norm->count.item<std::int64_t>() == rows.size(0));
  for (std::int64_t feature = 0; feature < rows.size(1); ++feature) {
    const Tensor column = rows.select(1, feature).to(torch::kDouble).contiguous();
    const std::span values{column.const_data_ptr<double>(), static_cast<std::size_t>(column.numel())};
    const long double mean = std::accumulate(values.begin(), values.end(), 0.0L) / values.size();
    long double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    CHECK_THAT(norm->mean[feature].item<double>(), WithinRel(static_cast<double>(mean), 1e-14));
    CHECK_THAT(norm->variance[feature].item<double>(), WithinRel(static_cast<double>(squares / values.size()), 1e-9));
  }
}

TEST_CASE("RunningNorm is exact on offset data, and still in eval mode", "[running_norm]") {
  const Tensor rows = offset_rows(500);
  fulmen::RunningNorm norm{2};
  norm->to(torch::kFloat);
  CHECK(norm(rows.narrow(0, 0, 1)).equal(torch::zeros({1, 2})));
  for (const Tensor& batch : rows.slice(0, 1).split(37)) norm(batch);
  norm(rows.narrow(0, 0, 0));
  require_statistics(norm, rows);

  norm->eval();
  const Tensor standard = norm(rows);
  require_statistics(norm, rows);
  CHECK(standard.mean(0).abs().max().item<double>() < 1e-6);
  CHECK((standard.square().mean(0) - 1).abs().max().item<double>() < 1e-5);
  CHECK(norm->inverse(standard).equal(rows));
  CHECK_THROWS_WITH(norm(torch::ones({4, 3})), ContainsSubstring("2 features") && ContainsSubstring("[4, 3]"));

  fulmen::RunningNorm of_channels{2, {.dim = 1}};
  const Tensor images = rows.view({5, 10, 10, 2}).permute({0, 3, 1, 2});
  CHECK(torch::allclose(of_channels(images).permute({0, 2, 3, 1}).reshape({500, 2}), standard, 0, 1e-6));
}

TEST_CASE("RunningNorm passes over values that are not finite", "[running_norm]") {
  const Tensor rows = offset_rows(20);
  fulmen::RunningNorm norm{2};
  norm(torch::cat({rows, torch::tensor({{NAN, 1.0F}, {1.0F, INFINITY}})}));
  require_statistics(norm, rows);
}

TEST_CASE("RunningNorm is compiled, checkpointed and exported", "[running_norm]") {
  const Tensor rows = offset_rows(200);
  export_tests::Driver driver;
  const std::filesystem::path checkpoint = driver.folder / "half.ckpt";
  Model model;
  for (const bool resumes : {false, true}) {
    fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> trainer;
    Model first;
    auto run =
        trainer.start(resumes ? model : first, {.ckpt_path = resumes ? std::optional{checkpoint} : std::nullopt});
    for (const Tensor& batch : rows.chunk(2)[resumes ? 1 : 0].split(10)) run.step(batch);
    if (!resumes) run.save_checkpoint(checkpoint);
    run.finish();
    CHECK(trainer.accelerator().strategy().stats().replayed >= 8);
  }
  require_statistics(model.norm, rows);

  model.eval();
  const Tensor answer = torch::zeros({200, 1});
  fulmen::export_c(driver.folder / "model", [&](const Tensor& x) { return model.forward(x); }, rows);
  driver.include("model");
  driver.run(
      fmt::format("static model_work work; model_run(&work, {}, {});", driver.array(rows), driver.array(answer)));
  driver.execute(export_tests::this_machine);
  CHECK(torch::allclose(answer, model.forward(rows), 0, 1e-5));
}

TEST_CASE("RunningNorm keeps float64 in a model of bfloat16", "[running_norm]") {
  const Tensor rows = torch::randn({40, 2}).to(torch::kBFloat16);
  Model model;
  fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Bf16True>{{.max_epochs = 1}}.fit(model, rows.split(10));
  require_statistics(model.norm, rows);
}

TEMPLATE_TEST_CASE("RunningNorm has the statistics of all ranks", "[running_norm]", fulmen::Ddp<>,
                   (fulmen::Stack<fulmen::Compiled, fulmen::Ddp<>>)) {
  if (support::passed_on({2})) return;
  const Tensor rows = offset_rows(100);
  Model model;
  fulmen::Trainer<fulmen::Cpu, TestType> trainer;
  auto run = trainer.start(model);
  for (const Tensor& both : rows.split(10)) run.step(both.split(7)[run.global_rank()]);
  run.finish();
  require_statistics(model.norm, rows);
}

}  // namespace

}  // namespace running_norm_test
