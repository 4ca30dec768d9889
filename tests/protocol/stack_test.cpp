#include "support/pch.hpp"
// The precompiled header comes first.

#include <fulmen/compile.hpp>
#include <fulmen/distributed.hpp>

#include "support/temp_dir.hpp"

namespace stack_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

/// The loss is `weight * batch`, so each step of SGD takes `0.5 * batch` off the weight.
struct Scale : Module {
  torch::Tensor weight = register_parameter("weight", torch::zeros({1}));

  torch::Tensor training_step(const torch::Tensor& batch) { return (weight * batch).sum(); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.5}}; }
};

std::vector<torch::Tensor> ones(std::size_t count) { return {count, torch::ones({1})}; }

/// Notes when it wraps backward, doubles the gradient afterwards, and keeps a count in checkpoints.
struct Doubling : SingleDevice {
  std::string name;
  std::vector<std::string>* notes = nullptr;
  int count = 0;

  void backward(auto& run, const torch::Tensor& loss, const BackwardOptions& options, auto& next) {
    notes->push_back(name);
    next(loss, options);
    run.module().weight.grad().mul_(2);
    count += static_cast<int>(name.size());
  }
  void on_train_end() const { notes->push_back(name + " ends"); }
  [[nodiscard]] State state_dict() const { return count; }
  void load_state_dict(const State& state) { count = state.as<int>(); }
};

/// Replaces backward, and differentiates so many times.
struct Differentiating : SingleDevice {
  int times = 1;

  void backward(RunContext& /*run*/, const torch::Tensor& loss, const BackwardOptions& /*options*/) const {
    for (int i = 0; i < times; ++i) (loss * 3).backward({}, /*retain_graph=*/true);
  }
};

struct OneOptimizer : SingleDevice {
  static constexpr Capabilities capabilities{.several_optimizers = false};
  template <class A, class S, class P>
  static constexpr bool works_with = std::same_as<P, Fp32>;
};

struct ThirdOfFour {
  [[nodiscard]] int global_rank() const { return 2; }
  [[nodiscard]] int world_size() const { return 4; }
};

struct WithCollectives : ThirdOfFour {
  [[nodiscard]] int local_rank() const { return 1; }
  [[nodiscard]] State::List all_gather(const State& own) const { return {own, own, own, own}; }
};

// [can-follow]
/// Must see the loss before anyone else differentiates it.
struct First : SingleDevice {
  template <class Earlier>
  static constexpr bool can_follow = !is_overridden_v<calls::backward, Earlier>;
};
// [/can-follow]

struct NeverCompiled : Cpu {
  template <class A, class S, class P>
  static constexpr bool works_with = !std::same_as<S, Compiled>;
};

template <int start>
struct Keeping : SingleDevice {
  int kept = start;
  [[nodiscard]] State state_dict() const { return kept; }
  void load_state_dict(const State& state) { kept = state.as<int>(); }
};
struct KeepsOne : Keeping<1> {};
struct KeepsTwo : Keeping<2> {};

static_assert(First::can_follow<SingleDevice> && !First::can_follow<Doubling>);
static_assert(compatible_v<NeverCompiled, Stack<Captured, Ddp<>>, Fp32> &&
              !compatible_v<NeverCompiled, Stack<Compiled, Ddp<>>, Fp32>);
static_assert(Strategy<Stack<Compiled, Ddp<>>> && compatible_v<Cpu, Stack<Compiled, Ddp<>>, Bf16Mixed>);
static_assert(!Stack<Ddp<>, OneOptimizer>::capabilities.several_optimizers &&
              Stack<Ddp<>, OneOptimizer>::capabilities.manual_optimization);
static_assert(compatible_v<Cpu, Stack<Ddp<>, OneOptimizer>, Fp32> &&
              !compatible_v<Cpu, Stack<Ddp<>, OneOptimizer>, Fp64>);

TEST_CASE("calls and hooks reach stacked strategies in the written order, and each keeps its state", "[protocol]") {
  const support::TempDir dir;
  std::vector<std::string> notes;
  const auto stack = [&] { return Stack{Doubling{{}, "a", &notes}, Doubling{{}, "bb", &notes}}; };
  Scale model;
  Trainer trainer{{.max_epochs = 1}, Cpu{}, stack(), Fp32{}};
  {
    auto run = trainer.start(model);
    static_assert(decltype(run)::parties_with<calls::backward> == 2 &&
                  decltype(run)::parties_with<hooks::training_step> == 1);
    run.fit(ones(1));
    State checkpoint = run.collect_checkpoint();
    checkpoint["note"] = "before the change of data";
    run.write_checkpoint(dir / "one.ckpt", checkpoint);
    run.finish();
  }
  CHECK(notes == std::vector<std::string>{"a", "bb", "a ends", "bb ends"});
  CHECK(model.weight.item<double>() == -0.5 * 2 * 2);
  CHECK(read_checkpoint(dir / "one.ckpt").at("note").as<std::string>() == "before the change of data");

  Trainer resumed{{.max_epochs = 1}, Cpu{}, stack(), Fp32{}};
  const auto run = resumed.start(model, {.ckpt_path = dir / "one.ckpt"});
  const auto& [first, second] = resumed.accelerator().strategy().strategies();
  CHECK(first.count == 1);
  CHECK(second.count == 2);
}

TEST_CASE("a strategy finds its own state in another order, and after it stood alone", "[protocol]") {
  const support::TempDir dir;
  Scale model;
  Trainer<Cpu, Stack<KeepsOne, KeepsTwo>> stacked;
  stacked.start(model).save_checkpoint(dir / "stacked.ckpt");
  Trainer<Cpu, KeepsOne> alone;
  alone.accelerator().strategy().kept = 7;
  alone.start(model).save_checkpoint(dir / "alone.ckpt");

  Trainer<Cpu, Stack<KeepsTwo, KeepsOne>> swapped;
  auto& [two, one] = swapped.accelerator().strategy().strategies();
  two.kept = one.kept = 0;
  swapped.start(model, {.ckpt_path = dir / "stacked.ckpt"}).finish();
  CHECK(std::pair{one.kept, two.kept} == std::pair{1, 2});
  swapped.start(model, {.ckpt_path = dir / "alone.ckpt"}).finish();
  CHECK(std::pair{one.kept, two.kept} == std::pair{7, 2});
}

TEST_CASE("a Stack has the ranks of the strategy with collectives, wherever that stands", "[protocol]") {
  Trainer<Cpu, Stack<SingleDevice, WithCollectives>> trainer;
  CHECK(trainer.accelerator().global_rank() == 2);
  CHECK(trainer.accelerator().local_rank() == 1);
  CHECK(trainer.accelerator().world_size() == 4);
  CHECK(trainer.accelerator().all_gather(7) == std::vector{7, 7, 7, 7});
  CHECK(Stack<ThirdOfFour, SingleDevice>{}.local_rank() == 2);
  CHECK_THROWS_WITH((Stack<ThirdOfFour, WithCollectives>{}), ContainsSubstring("ThirdOfFour has 4 ranks"));
}

TEST_CASE("a strategy may name its GPU by a plain integer", "[protocol]") {
  struct OnThird : SingleDevice {
    [[nodiscard]] int device_index() const { return 2; }
  };
  CHECK(Stack<OnThird, Compiled>{}.device_index() == 2);
}

TEST_CASE("strategies before and after Compiled find the gradients that a replay makes", "[protocol]") {
  std::vector<std::string> notes;
  Scale model;
  const Doubling yours{{}, "outer", &notes};
  Stack strategies{yours, Compiled{}, Differentiating{}};
  Trainer trainer{{.max_epochs = 1}, Cpu{}, strategies, Fp32{}};
  trainer.fit(model, ones(10));
  const CompiledStats& stats = trainer.accelerator().strategy().get<Compiled>().stats();
  CHECK(stats.replayed >= 8);
  CHECK_THAT(model.weight.item<double>(), WithinAbs(-0.5 * 3 * 2 * 10, 0));

  trainer.accelerator().strategy().get<Differentiating>().times = 2;
  CHECK_THROWS_WITH(trainer.fit(model, ones(10)), ContainsSubstring("can be differentiated only once"));
}

}  // namespace

}  // namespace stack_test
