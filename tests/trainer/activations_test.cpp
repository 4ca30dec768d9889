#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/activations.hpp>

namespace activations_test {

// Where no number is given, the right one is autograd's, for the same block without checkpointing.

namespace {

using Catch::Matchers::ContainsSubstring;
using fulmen::checkpoint_activations;
using torch::Tensor;
using torch::autograd::grad;

Tensor leaf(const std::vector<float>& values) { return torch::tensor(values, torch::requires_grad()); }

TEST_CASE("A computed tensor that a block captures gets its gradient, and its hooks run once", "[trainer]") {
  const Tensor weight = leaf({1, 2});
  const Tensor captured = weight * 3;
  std::vector<Tensor> seen;
  captured.register_hook([&](const Tensor& gradient) { seen.push_back(gradient); });
  const auto block = [&](const Tensor& x) { return x * captured; };
  const Tensor loss = checkpoint_activations(block, torch::tensor({4.0, -8.0})).sum() + captured.sum();
  const Tensor expected = torch::tensor({5.0, -7.0});
  SECTION("by grad") { CHECK(grad({loss}, {captured})[0].equal(expected)); }
  SECTION("by backward") {
    loss.backward();
    CHECK(weight.grad().equal(expected * 3));
  }
  REQUIRE(seen.size() == 1);
  CHECK(seen[0].equal(expected));
}

TEST_CASE("Twelve blocks that each capture the one before run twice each", "[trainer]") {
  int runs = 0;
  const auto gradient = [&](bool recomputes) {
    const Tensor first = leaf({0.3F, -0.6F});
    Tensor hidden = first;
    for (int i = 0; i < 12; ++i) {
      const auto block = [&runs, hidden](const Tensor& x) {
        ++runs;
        return (hidden * x).sin();
      };
      hidden = recomputes ? checkpoint_activations(block, first + 1) : block(first + 1);
    }
    return grad({hidden.sum()}, {first})[0];
  };
  const Tensor found = gradient(true);
  CHECK(runs == 24);
  CHECK(found.allclose(gradient(false)));
}

TEST_CASE("Blocks may nest, cache, differentiate, and capture tensors that depend on each other", "[trainer]") {
  const auto gradients = [](auto run) {
    const Tensor weight = leaf({0.5, -1.5});
    const Tensor a = weight.exp();
    const Tensor b = a * a;
    Tensor cached;
    const auto inner = [&](const Tensor& x) { return (x * a).sin() + b; };
    const auto outer = [&](const Tensor& x) {
      if (!cached.defined()) cached = b.sqrt() * torch::arange(1, 3);
      const Tensor place = x.detach().requires_grad_();
      const Tensor force = grad({(place * a).cos().sum()}, {place}, {}, true, true)[0];
      return std::vector{run(inner, x * b) * cached * force, a, x};
    };
    const Tensor loss = torch::cat(run(outer, b + weight)).square().sum();
    return torch::cat(grad({loss}, {weight, a, b}));
  };
  const Tensor expected = gradients([](const auto& block, const Tensor& x) { return block(x); });
  CHECK(gradients([](const auto& block, const Tensor& x) {
          return checkpoint_activations(block, x);
        }).allclose(expected));
}

TEST_CASE("Buffers and generators that a function captures change once", "[trainer]") {
  const auto outcome = [](bool recomputes) {
    torch::nn::BatchNorm1d norm{2};
    const Tensor scale = torch::ones(2);
    const auto generator = at::detail::createCPUGenerator(3);
    const auto block = [&](const Tensor& x) {
      scale[0].add_(1);
      return (norm(x) * scale.mul_(0.5).clone() * torch::rand({3, 2}, generator)).sin();
    };
    const Tensor input = torch::arange(6.0).square().view({3, 2}).requires_grad_();
    Tensor hidden = input;
    for (int i = 0; i < 2; ++i) hidden = recomputes ? checkpoint_activations(block, hidden) : block(hidden);
    hidden.sum().backward();
    return torch::cat({input.grad().flatten(), norm->weight.grad(), norm->running_mean, norm->running_var,
                       norm->num_batches_tracked.view(1), scale, torch::rand({1}, generator)});
  };
  CHECK(outcome(true).equal(outcome(false)));
}

TEST_CASE("A block that would be computed again from other values is refused", "[trainer]") {
  const Tensor x = leaf({1, 2});
  Tensor captured = GENERATE(false, true) ? x * 2 : torch::ones(2);
  const auto block = [&](const Tensor& own) { return (own * captured).sum(); };
  const Tensor loss = checkpoint_activations(block, x);
  SECTION("the variable names another tensor") {
    captured = captured + 1;
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("capture it by value"));
  }
  SECTION("the variable names the block's own output") {
    captured = loss;
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("capture it by value"));
  }
  SECTION("the tensor has changed") {
    captured.add_(1);
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("modified by an inplace operation"));
  }
}

TEST_CASE("A block may wrap plain memory anew in each run", "[trainer]") {
  std::array factors{5.0F, -7.0F};
  const Tensor x = leaf({1, 2});
  checkpoint_activations([&](const Tensor& own) { return (own * torch::from_blob(factors.data(), {2})).sum(); }, x)
      .backward();
  CHECK(x.grad().equal(torch::tensor({5.0, -7.0})));
}

TEST_CASE("A block may not change a computed tensor that it captures", "[trainer]") {
  const Tensor captured = leaf({1, 2}) * 2;
  CHECK_THROWS_WITH(checkpoint_activations([&](const Tensor& x) { return captured.mul_(x); }, torch::ones(2)),
                    ContainsSubstring("Let it change a clone"));
}

}  // namespace

}  // namespace activations_test
