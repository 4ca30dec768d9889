#include "support/pch.hpp"

namespace polyak_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using fulmen::optim::polyak_update;
using torch::Tensor;
namespace nn = torch::nn;

TEST_CASE("polyak_update moves parameters part of the way, and copies buffers", "[optim]") {
  nn::BatchNorm1d target{2};
  const nn::BatchNorm1d online{2};
  online->weight.data().fill_(5);
  online->running_mean.fill_(3);
  online->num_batches_tracked.fill_(7);
  polyak_update(target, online, 0.25);
  CHECK(target->weight.equal(torch::full({2}, 2.0)));
  CHECK(target->weight.is_leaf());
  CHECK(target->running_mean.equal(torch::full({2}, 3.0)));
  CHECK(target->num_batches_tracked.item<int>() == 7);
  CHECK(online->weight.equal(torch::full({2}, 5.0)));
}

TEST_CASE("polyak_update moves a tied weight once, and with a tau of 1 leaves nothing of it", "[optim]") {
  const Tensor tied = torch::zeros({1});
  const Tensor goal = torch::ones({1});
  polyak_update({tied, tied}, {goal, goal}, 0.5);
  CHECK(tied.item<float>() == 0.5);
  polyak_update({tied.fill_(NAN)}, {goal}, 1);
  CHECK(tied.item<float>() == 1);
}

TEST_CASE("polyak_update refuses what it cannot do, before it changes anything", "[optim]") {
  const Tensor target = torch::zeros({2});
  const Tensor goal = torch::ones({2});
  CHECK_THROWS_WITH(polyak_update({target}, {goal}, 1.5), ContainsSubstring("tau"));
  CHECK_THROWS_WITH(polyak_update({target}, {goal, goal}, 0.5), ContainsSubstring("has 1 tensors"));
  CHECK_THROWS_WITH(polyak_update({target, target}, {goal, torch::ones({1})}, 0.5), ContainsSubstring("tensor 1"));
  const Tensor coarse = torch::ones({2}, torch::kBFloat16);
  CHECK_THROWS_WITH(polyak_update({target, coarse}, {goal, coarse}, 0.005), ContainsSubstring("float32"));
  CHECK(target.equal(torch::zeros({2})));
}

}  // namespace

}  // namespace polyak_test
