#include "support/pch.hpp"

#include <deque>
#include <future>
#include <set>

#include "support/temp_dir.hpp"

namespace replay_buffer_test {

namespace {

using Catch::Matchers::ContainsSubstring;
using fulmen::ReplayBuffer;
using torch::Tensor;

/// Each part of a row follows from its number, so a torn row shows.
struct Rows {
  Tensor number;
  std::map<std::string, Tensor> extras;
  std::optional<Tensor> absent;

  friend auto batch_members(Rows& rows) { return std::tie(rows.number, rows.extras, rows.absent); }

  static Rows of(const Tensor& numbers) {
    return {numbers, {{"odd", numbers.remainder(2).eq(1)}, {"wide", torch::stack({numbers * 0.5, -numbers}).t()}}, {}};
  }
  [[nodiscard]] bool is_whole() const {
    const Rows expected = of(number);
    return !absent && extras.at("odd").equal(expected.extras.at("odd")) &&
           extras.at("wide").equal(expected.extras.at("wide"));
  }
};

std::set<std::int64_t> numbers_in(const Rows& rows) {
  return {rows.number.data_ptr<std::int64_t>(), rows.number.data_ptr<std::int64_t>() + rows.number.numel()};
}

TEST_CASE("A ReplayBuffer holds the newest rows, and its state restores them", "[data]") {
  std::mt19937 random{1};
  for (const std::int64_t capacity : {1, 2, 7, 16}) {
    ReplayBuffer<Rows> buffer{{.capacity = capacity}};
    std::deque<std::int64_t> expected;
    for (std::int64_t next = 0; next < 150;) {
      const auto count = static_cast<std::int64_t>(next == 0 ? 1 : random() % 20);
      buffer.push(Rows::of(torch::arange(next, next + count)));
      for (std::int64_t i = 0; i < count; ++i) expected.push_back(next++);
      while (std::ssize(expected) > capacity) expected.pop_front();

      ReplayBuffer<Rows> restored{{.capacity = capacity}};
      restored.load_state_dict(buffer.state_dict());
      const Rows sample = buffer.sample(500);
      CHECK(buffer.size() == std::ssize(expected));
      CHECK(sample.is_whole());
      CHECK(numbers_in(sample) == std::set(expected.begin(), expected.end()));
      CHECK(restored.sample(500).number.equal(sample.number));
    }
  }
}

TEST_CASE("A ReplayBuffer samples uniformly", "[data]") {
  ReplayBuffer<Tensor> buffer{{.capacity = 10, .seed = 3}};
  buffer.push(torch::arange(10));
  // Each count has a standard deviation of 95.
  CHECK((buffer.sample(100'000).bincount() - 10'000).abs().max().item<int>() < 400);
}

TEST_CASE("A ReplayBuffer refuses what does not fit, and loses nothing", "[data]") {
  using Pair = std::vector<Tensor>;
  ReplayBuffer<Pair> buffer{{.capacity = 2}};
  CHECK_THROWS_WITH(buffer.sample(1), ContainsSubstring("empty"));
  buffer.push({torch::ones({2, 3}), torch::ones({2})});
  CHECK_THROWS_WITH(buffer.push({torch::zeros({2, 3}), torch::zeros({1})}), ContainsSubstring("first dimension"));
  CHECK_THROWS_WITH(buffer.push({torch::zeros({1, 3}), torch::zeros({})}), ContainsSubstring("unsqueeze(0)"));
  CHECK_THROWS_WITH(buffer.push({torch::zeros({1, 3}), torch::zeros({1}, torch::kLong)}), ContainsSubstring("Long"));
  CHECK_THROWS_WITH(buffer.push({torch::zeros({1, 3})}), ContainsSubstring("other tensors"));
  CHECK(buffer.sample(20)[0].equal(torch::ones({20, 3})));
  CHECK_THROWS_WITH(ReplayBuffer<Pair>{{.capacity = 1}}.load_state_dict(buffer.state_dict()),
                    ContainsSubstring("capacity is 1"));
  CHECK_THROWS_WITH(ReplayBuffer<Pair>{{.capacity = 0}}, ContainsSubstring("capacity"));
  buffer.clear();
  CHECK(buffer.size() == 0);
}

TEST_CASE("Threads push to a ReplayBuffer while it is sampled and saved", "[data]") {
  ReplayBuffer<Rows> buffer{{.capacity = 601}};
  buffer.push(Rows::of(torch::tensor({600})));
  const auto push = [&](std::int64_t first) {
    for (std::int64_t i = first; i < first + 300; ++i) buffer.push(Rows::of(torch::tensor({i})));
  };
  std::array actors{std::async(std::launch::async, push, 0), std::async(std::launch::async, push, 300)};
  for (int i = 0; i < 100; ++i) {
    ReplayBuffer<Rows> saved{{.capacity = 601}};
    saved.load_state_dict(buffer.state_dict());
    REQUIRE((buffer.sample(16).is_whole() && saved.sample(16).is_whole()));
  }
  for (auto& actor : actors) actor.get();
  CHECK(numbers_in(buffer.sample(20'000)).size() == 601);
}

struct Mean : fulmen::Module {
  Tensor mean = register_parameter("mean", torch::zeros({2}));
  Tensor training_step(const Tensor& rows) const { return (rows - mean).square().mean(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

TEST_CASE("A run with a ReplayBuffer resumes to the bit", "[data]") {
  const support::TempDir folder;
  const auto train = [&](int seed, std::int64_t steps, const std::optional<std::filesystem::path>& from) {
    fulmen::seed_everything(seed);
    Mean model;
    ReplayBuffer<Tensor> buffer{{.capacity = 9}};
    auto trainer = fulmen::Trainer<fulmen::Cpu>{{.max_steps = steps}}.with(buffer);
    auto run = trainer.start(model, {.ckpt_path = from});
    while (!run.should_stop()) {
      buffer.push(torch::randn({2, 2}));
      run.step(buffer.sample(3));
    }
    run.save_checkpoint(folder / "last.ckpt");
    run.finish();
    return model.mean;
  };
  const Tensor unbroken = train(1, 20, {});
  CHECK_FALSE(train(1, 7, {}).equal(unbroken));
  CHECK(train(2, 20, folder / "last.ckpt").equal(unbroken));
}

}  // namespace

}  // namespace replay_buffer_test
