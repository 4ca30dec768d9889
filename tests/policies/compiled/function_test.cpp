#include "support/pch.hpp"

#include <cstddef>
#include <future>

#include "support/warnings.hpp"

// Counts this thread's allocations on their way to glibc. A sanitizer has an allocator of its own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
namespace {
thread_local std::int64_t allocations = 0;
}

// NOLINTBEGIN(*-reserved-identifier, readability-*): these are glibc's names
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept { return ++allocations, __libc_malloc(bytes); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return ++allocations, __libc_memalign(alignment, bytes);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(*-reserved-identifier, readability-*)
#endif

namespace function_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
namespace nn = torch::nn;

nn::Sequential small_policy() {
  torch::manual_seed(0);
  return nn::Sequential{nn::Linear{3, 64}, nn::ReLU{}, nn::Linear{64, 64}, nn::ReLU{}, nn::Linear{64, 2}, nn::Tanh{}};
}

bool agree(const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes() && a.allclose(b, 1e-5, 1e-6); }

TEST_CASE("A compiled function follows its weights, its inputs and the host", "[compile]") {
  nn::Sequential network = small_policy();
  double gain = 1;
  bool mirrors = false;
  const auto plain = [&](const Tensor& x) { return network->forward(mirrors ? -x : x) * gain; };
  const auto compiled = fulmen::compile(plain);
  std::vector<std::pair<Tensor, Tensor>> kept;
  for (int call = 0; call < 60; ++call) {
    const torch::NoGradGuard no_grad;
    gain += 0.01;
    mirrors = call % 7 == 6;
    if (call % 3 == 0) network->parameters()[0].add_(0.01);
    if (call % 5 == 0) network->parameters()[1].data_ptr<float>()[0] += 1;
    if (call == 20) network->parameters()[2].set_data(torch::randn({64, 64}) / 8);
    if (call == 40) network = small_policy();
    const Tensor x = torch::randn({1 + (call % 2), 3});
    kept.emplace_back(compiled(x), plain(x));
  }
  for (const auto& [got, expected] : kept) CHECK(agree(got, expected));
  INFO(compiled.explain());
  CHECK(compiled.stats().eager == 0);
  CHECK(compiled.stats().replayed >= 50);
}

TEST_CASE("A compiled function takes and returns batches, and draws LibTorch's random numbers", "[compile]") {
  using Named = std::map<std::string, Tensor>;
  const auto plain = [](const Named& batch, const Tensor& shift, int power) {
    const Tensor sum = batch.at("a") + batch.at("b").pow(power) + shift;
    return std::tuple{sum + torch::randn_like(sum), std::vector{sum.argmax(1), sum.t(), shift}, power};
  };
  const auto compiled = fulmen::compile(plain);
  for (int call = 0; call < 6; ++call) {
    const Named batch{{"a", torch::randn({4, 5})}, {"b", torch::randn({4, 5})}};
    const Tensor shift = torch::randn({5}).requires_grad_();
    std::optional<c10::InferenceMode> inference;
    if (call % 2 == 1) inference.emplace();
    torch::manual_seed(call);
    const auto [noisy, others, power] = compiled(batch, shift, 2);
    torch::manual_seed(call);
    const auto expected = plain(batch, shift, 2);
    CHECK(agree(noisy, get<0>(expected)));
    CHECK_FALSE(noisy.requires_grad());
    CHECK(std::ranges::equal(others, get<1>(expected), agree));
    CHECK(power == 2);
  }
  CHECK(compiled.stats().replayed == 5);
}

TEST_CASE("A compiled function that has to run eagerly says so once, and one that throws can be called again",
          "[compile]") {
  const support::Warnings warnings;
  const auto reading = fulmen::compile([](const Tensor& x) { return x / (x * 1).quantile(0.5); });
  for (int call = 0; call < 30; ++call) CHECK(agree(reading(torch::full({2}, 3.0)), torch::ones({2})));
  CHECK_THAT(reading.explain(), ContainsSubstring("quantile"));
  REQUIRE(support::Warnings::messages().size() == 1);
  CHECK_THAT(support::Warnings::messages()[0],
             ContainsSubstring("[compile] the function goes on eagerly: aten::quantile"));

  const Tensor table = torch::arange(6.0).view({3, 2});
  const auto lookup = fulmen::compile([&](const Tensor& rows) { return torch::embedding(table, rows) + 1; });
  for (int call = 0; call < 2; ++call) {
    CHECK(lookup(torch::tensor({2})).equal(torch::tensor({{5.0, 6.0}})));
    CHECK_THROWS_AS(lookup(torch::tensor({3})), c10::Error);
  }
  CHECK_THROWS_WITH(fulmen::compile([] {}, {.max_recordings = 0}), ContainsSubstring("max_recordings"));
}

TEST_CASE("into writes the caller's tensors, and allocates nothing once warm", "[compile]") {
  nn::Sequential policy = small_policy();
  const Tensor observation = torch::randn({1, 3});
  // [compile]
  const auto act = fulmen::compile([&](const Tensor& state) { return policy->forward(state); });
  const Tensor action = act(observation);
  act.into(action, observation);  // the same, into a tensor of yours
  // [/compile]
  observation.normal_();
  act.into(action, observation);
  CHECK(agree(action, policy->forward(observation)));
  CHECK_THROWS_WITH(act.into(torch::zeros({2}), observation), ContainsSubstring("returns Float [1, 2]"));
  CHECK_THROWS_WITH(act.into(Tensor{}, observation), ContainsSubstring("other tensors"));

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  const auto allocations_of = [](const auto& call) {
    for (int warm_up = 0; warm_up < 3; ++warm_up) call();
    const std::int64_t before = allocations;
    for (int i = 0; i < 1000; ++i) call();
    return allocations - before;
  };
  CHECK(allocations_of([&] { policy->forward(observation); }) > 1000);
  // nn::Sequential allocates to hand each result on, so these layers are called by name.
  nn::Linear hidden{3, 64};
  nn::LayerNorm norm{nn::LayerNormOptions{{64}}};
  nn::Linear head{64, 2};
  const auto control = fulmen::compile([&](const Tensor& x) { return head(norm(hidden(x)).relu()).tanh() * 2; });
  CHECK(allocations_of([&] { control.into(action, observation); }) == 0);
#endif
}

TEST_CASE("into may write to the function's own inputs", "[compile]") {
  using Pair = std::array<Tensor, 2>;
  const auto advance = fulmen::compile([](const Pair& state) { return Pair{state[0] + 1, state[0].view({1})}; });
  const Pair now_and_before{torch::zeros({1}), torch::zeros({1})};
  for (int step = 1; step < 5; ++step) {
    advance.into(now_and_before, now_and_before);
    CHECK(now_and_before[0].item<int>() == step);
    CHECK(now_and_before[1].item<int>() == step - 1);
  }
}

TEST_CASE("A compiled function explains that it cannot write to a tensor of inference mode", "[compile]") {
  const auto clip = fulmen::compile([](const Tensor& x) { return x.clamp_(-1, 1) * 2; });
  const Tensor ordinary = torch::full({2}, 3.0);
  const c10::InferenceMode inference;
  CHECK(clip(ordinary).equal(torch::full({2}, 2.0)));
  CHECK_THROWS_WITH(clip(torch::ones({2})), ContainsSubstring("Make that tensor outside the mode"));
}

TEST_CASE("Threads can each have a compiled function, or share one", "[compile]") {
  nn::Sequential policy = small_policy();
  const auto shared = fulmen::compile([&](const Tensor& x) { return policy->forward(x); });
  const Tensor rows = torch::randn({200, 1, 3});
  const Tensor expected = policy->forward(rows);
  const auto work = [&] {
    const auto own = shared;  // NOLINT(performance-unnecessary-copy-initialization)
    bool is_right = true;
    for (std::int64_t i = 0; i < rows.size(0); ++i)
      is_right &= agree(own(rows[i]), expected[i]) && agree(shared(rows[i]), expected[i]);
    return std::pair{is_right, own.stats().replayed};
  };
  for (std::array threads{std::async(std::launch::async, work), std::async(std::launch::async, work)};
       auto& thread : threads) {
    CHECK(thread.get() == std::pair{true, std::int64_t{199}});
  }
}

}  // namespace

}  // namespace function_test
