#include "support/pch.hpp"

#include "support/temp_dir.hpp"

namespace rows_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
namespace optim = fulmen::optim;

void descend(auto& optimizer, const Tensor& points, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    points.pow(4).sum().backward();
    optimizer.step();
  }
}

/// Rows do not affect each other. So a kept row must go the way that it goes when nothing is removed, and an appended
/// one the way of a row that has had gradients of zero.
void require_state_follows(const auto& make) {
  torch::manual_seed(0);
  const Tensor added = torch::randn({2, 3}, torch::kDouble);
  const Tensor start = torch::randn({4, 3}, torch::kDouble);
  const Tensor all = torch::cat({start, torch::zeros_like(added)}).requires_grad_();
  auto unchanged = make(all);
  descend(unchanged, all, 3);
  all.data().slice(0, 4).copy_(added);
  descend(unchanged, all, 3);

  const Tensor points = start.clone().requires_grad_();
  const Tensor ages = torch::arange(4);
  auto optimizer = make(points);
  descend(optimizer, points, 3);
  optim::keep_rows(optimizer, {points, ages}, ages.ne(1));
  optim::append_rows(optimizer, {points, ages}, {added, torch::tensor({4, 5})});
  optim::keep_rows(optimizer, {points, ages}, torch::tensor({4, 0, 0, 2, 3}));
  CHECK(points.grad().sizes() == points.sizes());
  descend(optimizer, points, 3);
  CHECK(ages.equal(torch::tensor({5, 0, 0, 3, 4})));
  CHECK(points.allclose(all.index_select(0, ages), 1e-12, 0));
}

TEST_CASE("An optimizer's state follows the rows that are kept, cloned and appended", "[optim]") {
  using T = const Tensor&;
  require_state_follows([](T points) { return optim::Adam{{points}, {.amsgrad = true, .lr = 0.05}}; });
  require_state_follows([](T points) { return optim::SGD{{points}, {.lr = 0.01, .momentum = 0.9}}; });
  require_state_follows([](T points) { return torch::optim::AdamW{std::vector{points}, 0.05}; });
  require_state_follows([](T points) {
    return torch::optim::RMSprop{std::vector{points}, torch::optim::RMSpropOptions{}.momentum(0.5)};
  });
  require_state_follows([](T points) {
    return torch::optim::Adagrad{std::vector{points}, torch::optim::AdagradOptions{}.initial_accumulator_value(0.3)};
  });
}

TEST_CASE("Rows that do not fit are refused, and nothing changes", "[optim]") {
  const Tensor points = torch::ones({3, 2}).requires_grad_();
  const Tensor stranger = torch::ones({3}).requires_grad_();
  optim::Adam adam{{points}, {}};
  const Tensor first = torch::tensor({0});
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points}, torch::tensor({true, false})), ContainsSubstring("mask of 2"));
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points}, torch::tensor({3})), ContainsSubstring("has 3 rows"));
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points}, torch::tensor({0.0})), ContainsSubstring("int64"));
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points, stranger}, first), ContainsSubstring("not this optimizer's"));
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points, points}, first), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(optim::keep_rows(adam, {points * 2}, first), ContainsSubstring("computed from others"));
  CHECK_THROWS_WITH(optim::append_rows(adam, {points}, {torch::ones({1, 3})}),
                    ContainsSubstring("Only the first dimension"));
  CHECK_THROWS_WITH(optim::append_rows(adam, {points, torch::ones({3})}, {torch::ones({1, 2}), torch::ones({2})}),
                    ContainsSubstring("1 rows and another 2"));
  CHECK(points.equal(torch::ones({3, 2})));
}

struct Splats : fulmen::Module {
  Tensor points = register_parameter("points", torch::randn({4, 2}));

  bool prunes_too_early = false;

  void on_before_zero_grad(optim::Adam& adam) {
    if (prunes_too_early) optim::keep_rows(adam, {points}, torch::tensor({0}));
  }
  Tensor training_step(const Tensor& goal) const { return (points - goal).square().sum(); }
  auto configure_optimizers() { return optim::Adam{parameters(), {.lr = 0.05}}; }

  // [rows]
  void on_before_optimizer_step(optim::Adam& adam) {
    if (context().global_step() % 4 != 3) return;
    optim::keep_rows(adam, {points}, points.select(1, 0) < points.select(1, 0).max());
    optim::append_rows(adam, {points}, {torch::randn({3, 2})});
  }
  // [/rows]
};

TEMPLATE_TEST_CASE("A fit whose parameter grows resumes to the bit", "[optim]", fulmen::SingleDevice,
                   fulmen::Compiled) {
  const support::TempDir folder;
  const auto train = [&](int seed, std::int64_t steps, const std::optional<std::filesystem::path>& from) {
    fulmen::seed_everything(seed);
    Splats model;
    fulmen::Trainer<fulmen::Cpu, TestType> trainer{{.max_steps = steps}};
    auto run = trainer.start(model, {.ckpt_path = from});
    while (!run.should_stop()) run.step(torch::randn({2}));
    run.save_checkpoint(folder / "last.ckpt");
    run.finish();
    return model.points;
  };
  const Tensor unbroken = train(1, 18, {});
  CHECK(unbroken.size(0) == 12);
  CHECK(train(1, 9, {}).size(0) == 8);
  CHECK(train(3, 10, folder / "last.ckpt").size(0) == 8);
  CHECK(train(2, 18, folder / "last.ckpt").equal(unbroken));

  Splats model;
  model.prunes_too_early = true;
  fulmen::Trainer<fulmen::Cpu, TestType> trainer{{.max_steps = 1}};
  CHECK_THROWS_WITH(trainer.start(model).step(torch::ones({2})), ContainsSubstring("between forward and backward"));
}

}  // namespace

}  // namespace rows_test
