#include "support/pch.hpp"

#include <future>

namespace shared_weights_test {

namespace {

using Catch::Matchers::ContainsSubstring;
namespace nn = torch::nn;

nn::Sequential network(std::int64_t width = 32) {
  return nn::Sequential{nn::Linear{32, width}, nn::BatchNorm1d{width}};
}

void fill(const nn::Sequential& module, std::int64_t value) {
  const torch::NoGradGuard no_grad;
  for (const auto& weight : fulmen::state_dict(*module)) weight.value().fill_(value);
}

bool is_filled(const nn::Sequential& module, std::int64_t value) {
  const auto holds = [&](const torch::Tensor& tensor) { return tensor.eq(value).all().item<bool>(); };
  return std::ranges::all_of(module->parameters(), holds) && std::ranges::all_of(module->buffers(), holds);
}

TEST_CASE("Actors get the parameters and buffers of one moment while the learner goes on", "[weights]") {
  constexpr std::int64_t last = 300;
  const nn::Sequential learner = network();
  fill(learner, 0);
  fulmen::SharedWeights shared{learner};
  const auto act = [&] {
    nn::Sequential own = network();
    for (std::int64_t version = 0; version < last;) {
      const std::int64_t earlier = std::exchange(version, shared.refresh(own));
      if (version < earlier || !is_filled(own, version)) return false;
      fill(own, -1);
    }
    return true;
  };
  std::array actors{std::async(std::launch::async, act), std::async(std::launch::async, act)};
  for (std::int64_t version = 1; version <= last; ++version) {
    fill(learner, version);
    shared.publish();
    fill(learner, -2);
  }
  for (auto& actor : actors) CHECK(actor.get());
  CHECK(shared.version() == last);
}

TEST_CASE("A copy follows parameters that grow", "[weights]") {
  const nn::Linear learner{2, 3};
  fulmen::SharedWeights shared{learner};
  fulmen::optim::SGD sgd{learner->parameters(), {}};
  fulmen::optim::append_rows(sgd, learner->parameters(), {torch::ones({1, 2}), torch::ones({1})});
  shared.publish();
  shared.publish();
  nn::Linear own{2, 3};
  shared.refresh(own);
  CHECK(own->weight.equal(learner->weight));
  CHECK(own->bias.equal(learner->bias));
}

TEST_CASE("SharedWeights refuses a copy that does not fit, and leaves it as it was", "[weights]") {
  nn::Sequential learner = network();
  const fulmen::SharedWeights shared{learner};
  nn::Sequential other = network(8);
  fill(other, 5);
  CHECK_THROWS_WITH(shared.refresh(other), ContainsSubstring("0.weight"));
  CHECK(is_filled(other, 5));
  CHECK_THROWS_WITH(shared.refresh(learner), ContainsSubstring("a module of its own"));
}

}  // namespace

}  // namespace shared_weights_test
