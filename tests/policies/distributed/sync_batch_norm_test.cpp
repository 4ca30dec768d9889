#include "support/pch.hpp"

namespace sync_batch_norm_test {
// The precompiled header comes first.

namespace {

using namespace fulmen;

/// Stands for a second rank that has no rows.
SyncBatchNorm beside_an_empty_rank(std::optional<double> momentum) {
  SyncBatchNorm norm{torch::nn::BatchNormOptions{2}.momentum(momentum)};
  const auto link = c10::make_intrusive<fulmen::detail::RankLink>();
  link->sum = [](const torch::Tensor& own) { return own.clone(); };
  link->loss_divisor = [] { return 1.0; };
  norm->link_ranks(link);
  return norm;
}

TEST_CASE("SyncBatchNorm keeps its statistics when all ranks together have under two rows", "[distributed]") {
  const std::int64_t rows = GENERATE(0, 1);
  const auto momentum = GENERATE(std::optional{0.1}, std::optional<double>{});
  SyncBatchNorm norm = beside_an_empty_rank(momentum);
  torch::nn::BatchNorm1d expected{torch::nn::BatchNormOptions{2}.momentum(momentum)};
  const torch::Tensor full = torch::tensor({{1.0, 2.0}, {3.0, 8.0}, {4.0, -1.0}});
  for (const int round : {1, 2}) {
    const torch::Tensor few = torch::full({rows, 2}, 5.0, torch::requires_grad());
    norm->zero_grad();
    norm(few).sum().backward();
    CHECK(norm->weight.grad().equal(torch::zeros(2)));
    CHECK(norm->bias.grad().equal(torch::full({2}, 1.0 * static_cast<double>(rows))));
    CHECK(few.grad().equal(torch::zeros({rows, 2})));

    CHECK(norm(full * round).allclose(expected(full * round), 1e-5, 1e-6));
    CHECK(norm->running_mean.allclose(expected->running_mean));
    CHECK(norm->running_var.allclose(expected->running_var));
    CHECK(norm->num_batches_tracked.item<std::int64_t>() == round);
  }
}

}  // namespace

}  // namespace sync_batch_norm_test
