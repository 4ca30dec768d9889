#include "support/pch.hpp"

#include <fulmen/fulmen.hpp>

#include "support/line.hpp"

namespace policies_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using support::Batch;
using support::Lines;

Lines heard;

Lines heard_of(std::string_view call) {
  Lines found;
  std::ranges::copy_if(heard, std::back_inserter(found), [&](const auto& line) { return line.substr(2) == call; });
  return found;
}

/// Wraps every call that the accelerator forwards.
// clang-format off
template <char who>
struct Recorder {
  static void note(const char* call) { heard.push_back(fmt::format("{}.{}", who, call)); }
  void convert_module(auto&, auto& module, auto& next) { note("convert_module"); next(module); }
  void pre_dispatch(auto&, auto& next) { note("pre_dispatch"); next(); }
  void dispatch(auto&, auto& next) { note("dispatch"); next(); }
  void post_training(auto&, auto& next) { note("post_training"); next(); }
  void post_dispatch(auto&, auto& next) { note("post_dispatch"); next(); }
  auto results(auto&, auto& value, auto& next) { note("results"); return next(value); }
  auto prepare_dataloader(auto&, auto& data, Stage stage, auto& next) { note("prepare_dataloader"); return next(data, stage); }
  void convert_input(auto&, auto& batch, auto& next) { note("convert_input"); next(batch); }
  void batch_to_device(auto&, auto& batch, auto& next) { note("batch_to_device"); next(batch); }
  auto training_step(auto&, auto& module, auto& batch, auto& next) { note("training_step"); return next(module, batch); }
  auto validation_step(auto&, auto& module, auto& batch, auto& next) { note("validation_step"); return next(module, batch); }
  auto test_step(auto&, auto& module, auto& batch, auto& next) { note("test_step"); return next(module, batch); }
  auto predict_step(auto&, auto& module, auto& batch, auto& next) { note("predict_step"); return next(module, batch); }
  auto pre_backward(auto&, auto& loss, auto& next) { note("pre_backward"); return next(loss); }
  void backward(auto&, auto& loss, auto& options, auto& next) { note("backward"); next(loss, options); }
  auto post_backward(auto&, auto& loss, auto& next) { note("post_backward"); return next(loss); }
  bool optimizer_step(auto&, auto& optimizer, auto& closure, auto& next) { note("optimizer_step"); return next(optimizer, closure); }
  auto reduce_gradients(auto&, auto& optimizer, auto window, auto& next) { note("reduce_gradients"); return next(optimizer, window); }
  void unscale_gradients(auto&, auto& optimizer, auto& next) { note("unscale_gradients"); next(optimizer); }
  auto main_params(auto&, auto& optimizer, auto& next) { note("main_params"); return next(optimizer); }
  auto track_grad_norm(auto&, auto& optimizer, double order, auto& next) { note("track_grad_norm"); return next(optimizer, order); }
  void clip_gradients(auto&, auto& optimizer, auto& how, auto& next) { note("clip_gradients"); next(optimizer, how); }
  void clip_grad_by_norm(auto&, auto& tensors, double limit, auto& next) { note("clip_grad_by_norm"); next(tensors, limit); }
  void clip_grad_by_value(auto&, auto& tensors, double limit, auto& next) { note("clip_grad_by_value"); next(tensors, limit); }
  auto share_stop_requests(auto&, StopRequests own, auto& next) { note("share_stop_requests"); return next(own); }
  void barrier(std::string_view name, auto& next) { note("barrier"); next(name); }
  State broadcast(const State& value, int rank, auto& next) { note("broadcast"); return next(value, rank); }
  auto reduce(const torch::Tensor& value, Reduction how, auto& next) { note("reduce"); return next(value, how); }
  auto all_gather(const State& value, auto& next) { note("all_gather"); return next(value); }

  void on_train_batch_start() { note("on_train_batch_start"); }
  void training_step_end(auto&, auto&) { note("training_step_end"); }
  void validation_step_end(auto&, auto&) { note("validation_step_end"); }
  void test_step_end(auto&, auto&) { note("test_step_end"); }
  void teardown() { note("teardown"); }
};
// clang-format on

struct RecordingCpu : Cpu, Recorder<'A'> {};
struct RecordingStrategy : SingleDevice, Recorder<'S'> {};
struct RecordingPrecision : Fp32, Recorder<'P'> {};
using Recording = Trainer<RecordingCpu, RecordingStrategy, RecordingPrecision>;

struct Bare : support::Line {
  bool fails = false;
  auto training_step(const Batch& batch) { return fails ? throw std::domain_error{"step"} : loss(batch); }
  auto validation_step(const Batch& batch) { return loss(batch); }
  auto test_step(const Batch& batch) { return loss(batch); }
  auto predict_step(const Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return optim::SGD{parameters(), {.lr = 0.1}}; }
};

struct WithHooks : Bare {
  void on_train_batch_start() { heard.emplace_back("M.on_train_batch_start"); }
  torch::Tensor training_step_end(const torch::Tensor& output) {
    heard.emplace_back("M.training_step_end");
    return output * 2;
  }
  void validation_step_end(const torch::Tensor&) { heard.emplace_back("M.validation_step_end"); }
  void test_step_end(const torch::Tensor&) { heard.emplace_back("M.test_step_end"); }
};

TEST_CASE("every forwarded call passes the accelerator, the strategy and the precision", "[accelerators]") {
  heard.clear();
  const auto data = support::batches(1);
  Bare model;
  for (const auto algorithm : {ClipAlgorithm::norm, ClipAlgorithm::value}) {
    Recording{{.gradient_clip_algorithm = algorithm, .gradient_clip_val = 9, .max_epochs = 1, .track_grad_norm = 2}}
        .fit(model, data, data);
  }
  Recording trainer;
  trainer.test(model, data);
  trainer.predict(model, data);
  trainer.accelerator().barrier("here");
  CHECK(trainer.accelerator().broadcast("text") == "text");
  CHECK(trainer.accelerator().all_gather(2.5) == std::vector{2.5});
  CHECK(trainer.accelerator().reduce(torch::tensor(3)).item<int>() == 3);

  std::istringstream calls{
      "convert_module pre_dispatch dispatch post_dispatch results prepare_dataloader convert_input batch_to_device "
      "training_step validation_step test_step predict_step pre_backward backward post_backward optimizer_step "
      "reduce_gradients unscale_gradients main_params track_grad_norm clip_gradients clip_grad_by_norm "
      "clip_grad_by_value post_training share_stop_requests barrier broadcast reduce all_gather"};
  for (std::string call; calls >> call;) {
    Lines first = heard_of(call);
    first.resize(3);
    CHECK(first == Lines{"A." + call, "S." + call, "P." + call});
  }
  support::Line expected;
  for (int step = 0; step < 2; ++step) expected.descend(expected.loss(data[0]), 0.1);
  CHECK(support::distance(model, expected) < 1e-7);
}

/// Leaves `next` off, so nothing behind it is asked.
struct Usurper : Cpu {
  support::Batches own = support::batches(2);
  void pre_dispatch(RunContext&) {}
  void post_dispatch(RunContext&) {}
  FitResult results(RunContext&, const FitResult& result) {
    return {.metrics = {{"own", 1}}, .global_step = result.global_step};
  }
  auto prepare_dataloader(RunContext&, auto&, Stage) { return std::ref(own); }
  torch::Tensor training_step(RunContext&, auto& module, const Batch&) { return module.bias.sum(); }
  void backward(auto& run, const torch::Tensor&, const BackwardOptions&) {
    run.module().bias.mutable_grad() = torch::ones(1);
  }
  void clip_gradients(auto& run, auto&, const Clipping& clipping) { run.module().bias.grad().fill_(clipping.limit); }
  bool optimizer_step(auto& run, auto&, auto& closure) {
    closure();
    run.module().bias.detach().add_(run.module().bias.grad());
    return true;
  }
  void barrier(std::string_view) {}
  State broadcast(const State&, int) { return 7; }
  torch::Tensor reduce(const torch::Tensor& value, Reduction) { return -value; }
  State::List all_gather(const State& value) { return {value, value}; }
};

TEST_CASE("an accelerator can take calls over", "[accelerators]") {
  heard.clear();
  Bare model;
  model.fails = true;
  Trainer<Usurper, RecordingStrategy> trainer{{.gradient_clip_val = 5, .max_epochs = 1}};
  const FitResult result = trainer.fit(model, support::batches(9));
  CHECK(result.metrics == Metrics{{"own", 1}});
  CHECK(result.global_step == 2);
  CHECK(model.bias.item<float>() == 0.1F + 5 + 5);
  trainer.accelerator().barrier();
  CHECK(trainer.accelerator().broadcast(1) == 7);
  CHECK(trainer.accelerator().all_gather(4) == std::vector{4, 4});
  CHECK(trainer.accelerator().reduce(torch::tensor(3)).item<int>() == -3);
  for (const char* call :
       {"pre_dispatch", "post_dispatch", "results", "prepare_dataloader", "training_step", "backward", "clip_gradients",
        "optimizer_step", "barrier", "broadcast", "reduce", "all_gather"}) {
    CHECK(heard_of(call).empty());
  }
  CHECK(heard_of("batch_to_device").size() == 2);
}

TEMPLATE_TEST_CASE("policies' hooks run whether or not the module has the same hook", "[accelerators]", Bare,
                   WithHooks) {
  constexpr bool has_hooks = std::is_same_v<TestType, WithHooks>;
  STATIC_CHECK(is_overridden_v<hooks::training_step_end, TestType> == has_hooks);
  heard.clear();
  const auto data = support::batches(1);
  TestType model;
  Recording trainer{{.max_epochs = 1, .num_sanity_val_steps = 0}};
  trainer.fit(model, data, data);
  trainer.test(model, data);
  for (const std::string hook : {"on_train_batch_start", "training_step_end", "validation_step_end", "test_step_end"}) {
    Lines expected{"M." + hook, "A." + hook, "S." + hook, "P." + hook};
    if (!has_hooks) expected.erase(expected.begin());
    CHECK(heard_of(hook) == expected);
  }
  support::Line expected;
  expected.descend(expected.loss(data[0]), has_hooks ? 0.2 : 0.1);
  CHECK(support::distance(model, expected) < 1e-7);
}

TEST_CASE("dispatch and teardown come in order, and teardown exactly once", "[accelerators]") {
  heard.clear();
  const auto data = support::batches(1);
  Bare model;
  Recording trainer{{.max_epochs = 1}};
  Lines expected{"A.pre_dispatch", "A.dispatch", "A.training_step", "A.teardown"};

  SECTION("in a fit") {
    CHECK(trainer.fit(model, data, data).global_step == 1);
    expected.insert(expected.end() - 1, "A.post_dispatch");
  }
  SECTION("in a finished run, which refuses more") {
    auto run = trainer.start(model);
    run.step(data[0]);
    run.finish();
    CHECK_THAT(support::message_of([&] { run.step(data[0]); }), ContainsSubstring("has finished"));
    CHECK_THAT(support::message_of([&] { run.finish(); }), ContainsSubstring("has finished"));
    expected.insert(expected.end() - 1, "A.post_dispatch");
  }
  SECTION("after an exception") {
    model.fails = true;
    CHECK_THROWS_AS(trainer.fit(model, data, data), std::domain_error);
  }
  SECTION("in an abandoned run") {
    auto run = trainer.start(model);
    run.step(data[0]);
    CHECK_THAT(support::message_of([&] { trainer.test(model, data); }), ContainsSubstring("in a run already"));
    CHECK(heard_of("teardown").empty());
  }
  CHECK(heard_of("teardown") == Lines{"A.teardown", "S.teardown", "P.teardown"});
  std::erase_if(heard, [](const std::string& line) {
    return line[0] != 'A' ||
           !(line.ends_with("dispatch") || line.ends_with("teardown") || line.ends_with("training_step"));
  });
  CHECK(heard == expected);
}

// [per-run-state]
/// Trains on the mean loss of two halves of each batch.
struct Halves : SingleDevice {
  struct PerRun {
    int steps = 0;

    torch::Tensor training_step(RunContext& run, auto& module, const auto& batch, auto& next) {
      run.log("steps", ++steps);
      const auto half = [&](int which) {
        return next(module, map_tensors(batch, [&](const torch::Tensor& rows) { return rows.chunk(2)[which]; }));
      };
      return (half(0) + half(1)) / 2;
    }
  };

  PerRun connect(RunContext& /*run*/) const { return {}; }
};
// [/per-run-state]

TEST_CASE("what connect returns takes calls over, and lasts for one run", "[accelerators]") {
  const auto data = support::batches(3);
  Bare model;
  support::Line expected;
  Trainer<Cpu, Halves> trainer{{.max_epochs = 1}};
  for (int fits = 0; fits < 2; ++fits) {
    CHECK(trainer.fit(model, data).metrics.at("steps") == 3);
    for (const Batch& batch : data) expected.descend(expected.loss(batch), 0.1);
  }
  CHECK(support::distance(model, expected) < 1e-6);
}

// [picky]
struct Picky : Cpu {
  using default_precision = Fp64;
  static constexpr bool supports(torch::ScalarType type) { return type != torch::kHalf; }
  template <class A, class S, class P>
  static constexpr bool works_with = std::is_same_v<S, SingleDevice>;
};
// [/picky]

TEST_CASE("compatible_v checks the concepts and what the policies accept", "[accelerators]") {
  STATIC_CHECK((Accelerator<Cpu> && Accelerator<Cuda> && Accelerator<AutoDevice> && !Accelerator<Bf16Mixed>));
  STATIC_CHECK((Strategy<SingleDevice> && !Strategy<Cpu> && Precision<Fp16Mixed> && !Precision<SingleDevice>));
  STATIC_CHECK(compatible_v<Cuda, SingleDevice, Fp16Mixed>);
  STATIC_CHECK(compatible_v<Picky, SingleDevice, Bf16True>);
  STATIC_CHECK_FALSE(compatible_v<SingleDevice, Cpu, Fp32>);
  STATIC_CHECK_FALSE(compatible_v<int, void, char[]>);
  STATIC_CHECK_FALSE(compatible_v<Picky, SingleDevice, Fp16Mixed>);
  STATIC_CHECK_FALSE(compatible_v<Picky, Halves, Fp32>);
  STATIC_CHECK(std::is_same_v<Trainer<Picky>, Trainer<Picky, SingleDevice, Fp64>>);
  STATIC_CHECK(std::is_same_v<Trainer<>, Trainer<Cpu, SingleDevice, Fp32>>);
}

TEST_CASE("visit_policies instantiates only what is compatible, and throws for the rest", "[accelerators]") {
  const auto bits = []<class A, class S, class P>(const A&, const S&, const P&) {
    static_assert(compatible_v<A, S, P>);
    return precision_v<P>;
  };
  using Precisions = std::variant<Fp16Mixed, Fp64>;
  const std::variant<Picky, Cpu> picky;
  CHECK(visit_policies(bits, picky, SingleDevice{}, Precisions{Fp64{}}) == 64);
  CHECK(visit_policies(bits, Cpu{}, SingleDevice{}, Precisions{}) == 16);
  CHECK_THAT(support::message_of([&] { visit_policies(bits, picky, SingleDevice{}, Precisions{}); }),
             ContainsSubstring("Picky, SingleDevice and Fp16Mixed do not work together"));
}

TEST_CASE("accelerators check their devices when they are made", "[accelerators]") {
  CHECK(AutoDevice{}.device(0).is_cuda() == torch::cuda::is_available());
  CHECK_THAT(support::message_of([] { Cuda{{.devices = Cuda::available() + 1}}; }), ContainsSubstring("CUDA device"));
  if (Cuda::available() == 0) CHECK_THROWS_AS(Trainer<Cuda>{}, MisconfigurationError);
  CHECK_THAT(support::message_of([] { Cpu{{.devices = 0}}; }),
             ContainsSubstring("devices must be from 1 to 1024, got 0"));
  CHECK_THAT(support::message_of([] { Trainer<>{{}, Cpu{{.devices = 2}}}; }), ContainsSubstring("devices = 2"));
}

}  // namespace

}  // namespace policies_test
