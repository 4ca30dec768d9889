#include "support/pch.hpp"
// The precompiled header comes first.

#include <limits>

#include <fulmen/optim.hpp>

#include "support/warnings.hpp"

namespace optimizers_test {

namespace {

using namespace fulmen;
using namespace fulmen::optim;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::MessageMatches;
using torch::Tensor;
using Tensors = std::vector<Tensor>;
using TorchPointer = std::unique_ptr<torch::optim::Optimizer>;
namespace to = torch::optim;

auto says(const std::string& text) { return MessageMatches(ContainsSubstring(text)); }

Tensor wave(torch::IntArrayRef sizes, double phase) {
  return (torch::arange(c10::multiply_integers(sizes), torch::kDouble) * 0.7 + phase)
      .sin()
      .view(sizes)
      .to(torch::kFloat);
}

Tensor leaf(const Tensor& values) { return values.detach().requires_grad_(); }

double distance(const Tensor& a, const Tensor& b) { return (a - b).abs().max().item<double>(); }

// Every layout that the fused kernels could get wrong, with gradients that depend on the weights.
struct Awkward {
  Tensor backing = wave({6, 8}, 1);
  Tensor plain = leaf(wave({5, 7}, 2));
  Tensor channels_last = leaf(wave({4, 3, 2, 2}, 3).contiguous(torch::MemoryFormat::ChannelsLast));
  Tensor sliced = leaf(backing.slice(1, 0, 8, 2));
  Tensor transposed_gradient = leaf(wave({3, 3}, 4));
  Tensor wide = leaf(wave({9}, 5).to(torch::kDouble));
  Tensor sometimes_used = leaf(wave({19}, 6));
  Tensor scalar = leaf(wave({}, 7));
  Tensor unused = leaf(wave({3}, 8));
  Tensor frozen = wave({3}, 9);

  [[nodiscard]] Tensors body() const { return {plain, channels_last, sliced, transposed_gradient, frozen}; }
  [[nodiscard]] Tensors head() const { return {wide, sometimes_used, scalar, unused}; }
  [[nodiscard]] Tensors all() const {
    return {backing, plain, channels_last, transposed_gradient, wide, sometimes_used, scalar, unused, frozen};
  }

  void backward(int step) const {
    Tensors used{plain, channels_last, sliced, transposed_gradient, wide, scalar};
    if (step % 3 == 2) used.push_back(sometimes_used);
    for (const Tensor& weight : used) (weight - wave(weight.sizes(), step)).square().sum().backward();
    transposed_gradient.mutable_grad() = transposed_gradient.grad().t().contiguous().t().clone();
  }
};

template <class Ours, class Theirs, class TheirOptions>
void check_twin(typename Ours::Options options, const TheirOptions& their_options) {
  const Awkward ours;
  const Awkward theirs;
  Tensors tied = ours.body();
  tied.push_back(ours.plain);
  auto slower = options;
  slower.lr /= 4;
  Ours optimizer{{tied, options}, {ours.head(), slower}};
  Theirs twin{std::vector<to::OptimizerParamGroup>{theirs.body(), theirs.head()}, their_options};
  set_learning_rate(twin, 1, slower.lr);
  for (int step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    twin.zero_grad();
    ours.backward(step);
    theirs.backward(step);
    if (options.maximize) {
      for (const Tensor& weight : parameters(optimizer)) {
        if (weight.grad().defined()) weight.grad().neg_();
      }
    }
    optimizer.step();
    twin.step();
  }
  for (std::size_t i = 0; i < ours.all().size(); ++i) {
    CAPTURE(i, options.maximize);
    CHECK(distance(ours.all()[i], theirs.all()[i]) < 1e-5);
  }
  const Awkward untouched;
  CHECK(distance(ours.plain, untouched.plain) > 0.01);
  CHECK(ours.backing.slice(1, 1, 8, 2).equal(untouched.backing.slice(1, 1, 8, 2)));
  CHECK(ours.unused.equal(untouched.unused));
}

// A dense tensor takes the fused kernel and a strided one the fallback. Both round once per step.
template <class O>
void check_paths_agree(torch::Dtype type, typename O::Options options, double tolerance) {
  const Tensor dense = leaf(wave({77}, 0).to(type));
  const Tensor strided = leaf(dense.repeat_interleave(2).slice(0, 0, 154, 2));
  O optimizer{{dense, strided}, options};
  for (int step = 0; step < 3; ++step) {
    dense.mutable_grad() = (wave({77}, step) + 2).to(type);
    strided.mutable_grad() = dense.grad().clone();
    optimizer.step();
  }
  CAPTURE(type);
  CHECK(distance(dense, wave({77}, 0)) > 0.1);
  CHECK(distance(dense, strided) <= tolerance);
}

template <class O>
void train(O& optimizer, int first_step, int last_step) {
  for (int step = first_step; step < last_step; ++step) {
    const auto closure = [&] {
      optimizer.zero_grad();
      Tensor loss = torch::zeros({});
      for (const Tensor& weight : parameters(optimizer))
        loss = loss + (weight - wave(weight.sizes(), step)).pow(4).sum();
      loss.backward();
      return loss;
    };
    if constexpr (fulmen::detail::may_need_closure_v<O>) {
      optimizer.step(closure);
    } else {
      closure();
      optimizer.step();
    }
  }
}

Tensors small_model() {
  return {leaf(wave({4, 3, 2, 2}, 0).contiguous(torch::MemoryFormat::ChannelsLast)), leaf(wave({5}, 1))};
}

// `make(weights, lr)` returns a pointer. The resumed optimizer is built with another rate, which the state replaces.
template <class Make>
void check_resumes(const Make& make, const Tensors& weights = small_model()) {
  const auto original = make(weights, 0.1);
  set_learning_rate(*original, learning_rates(*original).size() - 1, 0.01);
  train(*original, 0, 3);
  const Tensors copies{leaf(weights[0].clone()), leaf(weights[1].clone())};
  const auto resumed = make(copies, 0.5);
  load_state_dict(*resumed, state_dict(*original));
  CHECK(learning_rates(*resumed) == learning_rates(*original));
  train(*original, 3, 6);  // This would spoil the other's buffers if they were shared.
  CHECK_FALSE(copies[0].equal(weights[0]));
  train(*resumed, 3, 6);
  CHECK(copies[0].equal(weights[0]));
  CHECK(copies[1].equal(weights[1]));
}

template <class O>
auto ours_with(typename O::Options options) {
  return [options](const Tensors& weights, double lr) {
    auto given = options;
    given.lr = lr;
    return std::make_unique<O>(O{{{weights[0]}, given}, {{weights[1]}, given}});
  };
}

template <class O, class Options>
std::function<TorchPointer(const Tensors&, double)> theirs_with(const Options& options) {
  return [options](const Tensors& weights, double lr) {
    std::vector<to::OptimizerParamGroup> groups{Tensors{weights[0]}, Tensors{weights[1]}};
    if constexpr (std::same_as<O, to::LBFGS>) groups = std::vector<to::OptimizerParamGroup>{weights};
    return std::make_unique<O>(groups, Options{options}.lr(lr));
  };
}

// [own_optimizer]
struct SignDescent {
  struct Options {
    double lr = 0.01;
  };
  std::vector<ParamGroup<Options>> groups;
  static constexpr bool stateless = true;  // or give it state_dict and load_state_dict

  auto& param_groups() { return groups; }
  void zero_grad() {
    for (const Tensor& weight : parameters(*this)) weight.mutable_grad().reset();
  }
  void step() {
    const torch::NoGradGuard no_grad;
    for (const auto& [params, options] : groups) {
      for (const Tensor& weight : params) {
        if (weight.grad().defined()) weight.sub_(weight.grad().sign(), options.lr);
      }
    }
  }
};
// [/own_optimizer]

struct OwnWithClosure {
  static constexpr bool needs_closure = true;
};

static_assert(Optimizer<SGD> && Optimizer<to::LBFGS> && Optimizer<to::Optimizer> && Optimizer<SignDescent>);
static_assert(!Optimizer<StepLR> && !Optimizer<TorchPointer> && !Optimizer<Scheduled<SGD, StepLR>>);
static_assert(std::movable<AdamW> && !std::copyable<AdamW>);
static_assert(fulmen::detail::always_needs_closure_v<to::LBFGS> &&
              fulmen::detail::always_needs_closure_v<OwnWithClosure>);
static_assert(!fulmen::detail::always_needs_closure_v<to::Optimizer> &&
              fulmen::detail::may_need_closure_v<to::Optimizer>);
static_assert(!fulmen::detail::may_need_closure_v<to::Adam> && !fulmen::detail::may_need_closure_v<Adam>);

}  // namespace

TEST_CASE("Each optimizer matches its torch::optim twin on awkward parameters", "[optim]") {
  check_twin<SGD, to::SGD>({.lr = 0.05}, to::SGDOptions{0.05});
  check_twin<SGD, to::SGD>({.dampening = 0.3, .lr = 0.05, .momentum = 0.9, .weight_decay = 0.1},
                           to::SGDOptions{0.05}.dampening(0.3).momentum(0.9).weight_decay(0.1));
  check_twin<SGD, to::SGD>({.lr = 0.05, .maximize = true, .momentum = 0.8, .nesterov = true, .weight_decay = 0.1},
                           to::SGDOptions{0.05}.momentum(0.8).nesterov(true).weight_decay(0.1));
  check_twin<Adam, to::Adam>({.lr = 0.02}, to::AdamOptions{0.02});
  check_twin<Adam, to::Adam>(
      {.amsgrad = true, .betas = {0.8, 0.7}, .eps = 1e-2, .lr = 0.02, .maximize = true, .weight_decay = 0.1},
      to::AdamOptions{0.02}.amsgrad(true).betas({0.8, 0.7}).eps(1e-2).weight_decay(0.1));
  check_twin<AdamW, to::AdamW>({.lr = 0.02}, to::AdamWOptions{0.02});
  check_twin<AdamW, to::AdamW>(
      {.amsgrad = true, .betas = {0.8, 0.7}, .lr = 0.02, .maximize = true, .weight_decay = 0.3},
      to::AdamWOptions{0.02}.amsgrad(true).betas({0.8, 0.7}).weight_decay(0.3));
}

TEST_CASE("The fused kernels and the fallback agree in every floating type", "[optim]") {
  // Weights stay below 2, so the 16-bit tolerances are two units in the last place.
  const auto [type, tolerance] = GENERATE(std::pair{torch::kDouble, 1e-14}, std::pair{torch::kFloat, 1e-6},
                                          std::pair{torch::kHalf, 0x1p-9}, std::pair{torch::kBFloat16, 0x1p-6});
  check_paths_agree<SGD>(type, {.lr = 0.05}, tolerance);
  check_paths_agree<SGD>(type, {.lr = 0.03, .momentum = 0.9, .nesterov = true, .weight_decay = 0.1}, tolerance);
  check_paths_agree<Adam>(type, {.amsgrad = true, .lr = 0.1, .weight_decay = 0.1}, tolerance);
  check_paths_agree<AdamW>(type, {.lr = 0.1}, tolerance);
}

TEST_CASE("Sparse gradients and complex weights update like dense and real ones", "[optim]") {
  const auto check = [](const auto& make) {
    const Tensor sparse = leaf(wave({6, 2}, 0));
    const Tensor dense = leaf(wave({6, 2}, 0));
    const Tensor complex = leaf(torch::view_as_complex(wave({6, 2}, 0)));
    auto optimizer = make(Tensors{sparse, dense, complex});
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad();
      const Tensor rows = torch::tensor({step, 5, 5});
      torch::embedding(sparse, rows, -1, false, true).square().sum().backward();
      torch::embedding(dense, rows).square().sum().backward();
      torch::embedding(torch::view_as_real(complex), rows).square().sum().backward();
      REQUIRE(sparse.grad().is_sparse());
      optimizer.step();
    }
    CHECK(distance(dense, wave({6, 2}, 0)) > 0.01);
    CHECK(distance(sparse, dense) < 1e-6);
    CHECK(distance(torch::view_as_real(complex), dense) < 1e-6);
  };
  check([](const Tensors& weights) { return SGD{weights, {.lr = 0.05, .maximize = true}}; });
  check([](const Tensors& weights) { return SGD{weights, {.lr = 0.05, .momentum = 0.9}}; });
  check([](const Tensors& weights) { return AdamW{weights, {.lr = 0.05}}; });
}

TEST_CASE("Buffers follow a parameter that is cast or laid out anew", "[optim]") {
  const Tensors changed = small_model();
  const Tensors kept = small_model();
  Adam optimizer{changed, {.lr = 0.05}};
  to::Adam twin{kept, 0.05};
  train(optimizer, 0, 3);
  changed[0].set_data(changed[0].contiguous());
  changed[1].set_data(changed[1].to(torch::kDouble));
  train(optimizer, 3, 6);
  train<to::Optimizer>(twin, 0, 6);
  CHECK(distance(changed[0], kept[0]) < 1e-5);
  CHECK(distance(changed[1], kept[1]) < 1e-5);

  changed[1].set_data(torch::zeros(50));
  CHECK_THROWS_MATCHES(train(optimizer, 6, 7), MisconfigurationError, says("changed shape from [5] to [50]"));
}

TEST_CASE("A step makes older graphs stale, and zero_grad drops the gradients", "[optim]") {
  const Tensor weight = leaf(wave({3}, 0));
  const Tensor empty = leaf(torch::zeros({0, 2}));
  AdamW optimizer{{weight, empty}};
  const Tensor loss = weight.square().sum() + empty.sum();
  loss.backward({}, true);
  optimizer.step();
  CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("modified by an inplace operation"));
  optimizer.zero_grad();
  CHECK_FALSE(weight.grad().defined());
}

TEST_CASE("Groups have options of their own", "[optim]") {
  const torch::nn::Linear body{2, 2};
  const torch::nn::Linear head{2, 1};
  // [groups]
  optim::AdamW optimizer{{body->parameters(), {.lr = 1e-4}}, {head->parameters(), {.lr = 1e-2, .weight_decay = 0}}};
  // [/groups]
  optimizer.param_groups()[0].options.lr = 5e-5;
  CHECK(learning_rates(optimizer) == std::vector{5e-5, 1e-2});
  CHECK(optimizer.param_groups()[0].options.weight_decay == 1e-2);
  train(optimizer, 0, 1);
  const Tensor late = leaf(torch::ones(1));
  optimizer.add_param_group({{late}, {.lr = 0.5, .weight_decay = 0}});
  train(optimizer, 0, 1);
  CHECK(distance(late, torch::tensor(0.5)) < 1e-6);  // Adam's first update is as long as the rate.
}

TEST_CASE("Bad parameters and options are refused by name", "[optim]") {
  using Error = MisconfigurationError;
  const Tensors weights = small_model();
  const double not_a_number = std::numeric_limits<double>::quiet_NaN();
  CHECK_THROWS_MATCHES(SGD(Tensors{}), Error, says("[SGD] got an empty list of parameters"));
  CHECK_THROWS_MATCHES(SGD(std::vector<SGD::Group>{}), Error, says("no parameter groups"));
  CHECK_THROWS_MATCHES(SGD(Tensors{weights[0], weights[1] * 2}), Error, says("parameter 1 is undefined or computed"));
  CHECK_THROWS_MATCHES(SGD(Tensors{Tensor{}}), Error, says("parameter 0 is undefined"));
  CHECK_THROWS_MATCHES((SGD{{weights, {}}, {{weights[1]}, {}}}), Error, says("groups 0 and 1 share a tensor"));
  CHECK_THROWS_MATCHES(SGD(weights, {.lr = -1}), Error, says("[SGD] lr must be finite and at least 0, got -1."));
  CHECK_THROWS_MATCHES(SGD(weights, {.nesterov = true}), Error, says("momentum must be above 0 with nesterov"));
  CHECK_THROWS_MATCHES(Adam(weights, {.betas = {0.9, 1}}), Error, says("[Adam] betas[1] must be"));
  CHECK_THROWS_MATCHES(AdamW(weights, {.weight_decay = not_a_number}), Error, says("[AdamW] weight_decay must be"));

  SGD optimizer{{{weights[0]}, {}}, {{weights[1]}, {}}};
  CHECK_THROWS_MATCHES(set_learning_rate(optimizer, 2, 0.1), Error, says("group must be below 2, got 2."));
  optimizer.param_groups()[1].options.lr = not_a_number;
  CHECK_THROWS_MATCHES(train(optimizer, 1, 2), Error, says("lr must be finite"));
  CHECK(weights[0].equal(small_model()[0]));
}

TEST_CASE("A loaded optimizer has the saved rates and makes bit-identical updates", "[optim]") {
  check_resumes(ours_with<SGD>({}));
  check_resumes(ours_with<SGD>({.dampening = 0.2, .momentum = 0.9}));
  check_resumes(ours_with<Adam>({.amsgrad = true, .betas = {0.8, 0.5}}));
  check_resumes(ours_with<AdamW>({}));
  check_resumes(theirs_with<to::SGD>(to::SGDOptions{1}.momentum(0.9)));
  check_resumes(theirs_with<to::Adam>(to::AdamOptions{}.amsgrad(true).betas({0.8, 0.5})));
  check_resumes(theirs_with<to::AdamW>(to::AdamWOptions{}));
  check_resumes(theirs_with<to::RMSprop>(to::RMSpropOptions{}.momentum(0.5).centered(true)));
  check_resumes(theirs_with<to::Adagrad>(to::AdagradOptions{}.lr_decay(0.1)));
  for (const auto& options : {to::LBFGSOptions{}.max_iter(1), to::LBFGSOptions{}.max_iter(3).history_size(4),
                              to::LBFGSOptions{}.max_iter(3).line_search_fn("strong_wolfe")}) {
    check_resumes(theirs_with<to::LBFGS>(options), {leaf(wave({2, 3}, 0)), leaf(wave({5}, 1))});
  }
}

// Its numbers are compared with PyTorch's in tests/parity.
TEST_CASE("LBFGS resumes exactly, also from LibTorch's state, and refuses what cannot work", "[optim]") {
  for (const LineSearch search : {LineSearch::none, LineSearch::strong_wolfe}) {
    check_resumes([&](const Tensors& weights, double lr) {
      return std::make_unique<LBFGS>(
          weights, LBFGSOptions{.history_size = 4, .line_search_fn = search, .lr = lr, .max_iter = 4});
    });
  }

  const Tensor weight = leaf(wave({5}, 1).to(torch::kDouble));
  to::LBFGS theirs{Tensors{weight}, to::LBFGSOptions{0.2}.max_iter(3)};
  train(theirs, 0, 2);
  const Tensor copy = leaf(weight.clone());
  LBFGS ours{{copy, copy}};
  ours.load_state_dict(state_dict(theirs));
  fulmen::State broken = ours.state_dict();
  broken["state"]["0"]["ro"] = fulmen::State::List{};
  CHECK_THROWS_MATCHES(ours.load_state_dict(broken), fulmen::StateError, says("incomplete"));
  train(theirs, 2, 4);
  CHECK(distance(weight, copy) > 0.01);
  train(ours, 2, 4);
  CHECK(distance(weight, copy) < 1e-9);

  CHECK_THROWS_WITH(LBFGS{Tensors{}}, ContainsSubstring("empty list"));
  CHECK_THROWS_WITH(LBFGS{Tensors{weight * 2}}, ContainsSubstring("computed from others"));
  CHECK_THROWS_WITH(LBFGS({weight}, {.max_iter = 0}), ContainsSubstring("max_iter must be at least 1, got 0"));
}

TEST_CASE("State has PyTorch's layout and moves between twins", "[optim]") {
  const Tensors weights = small_model();
  to::AdamW twin{weights, to::AdamWOptions{0.05}.betas({0.8, 0.9})};
  train<to::Optimizer>(twin, 0, 3);
  State state = state_dict(twin);
  CHECK(state.at("param_groups").list().at(0).at("params").as<std::vector<int>>() == std::vector{0, 1});
  CHECK(state.at("state").at("1").at("step").as<int>() == 3);

  // As Python would write it: the step in a tensor, no kind, and here a layout unlike the parameter's.
  State& entry = state["state"]["0"];
  entry["step"] = torch::tensor(3.0);
  entry["exp_avg"] = entry.at("exp_avg").as<Tensor>().contiguous();
  const Tensors copies{leaf(weights[0].clone()), leaf(weights[1].clone())};
  AdamW optimizer{copies};
  optimizer.load_state_dict(State{{"state", state.at("state")}, {"param_groups", state.at("param_groups")}});
  train(optimizer, 3, 6);
  train<to::Optimizer>(twin, 3, 6);
  CHECK(distance(copies[0], weights[0]) < 1e-6);
}

TEST_CASE("A state that does not fit is refused and changes nothing", "[optim]") {
  const auto check = [](const auto& make) {
    const auto source = make(small_model(), 0.1);
    train(*source, 0, 2);
    const auto target = make(small_model(), 0.5);
    const auto refused = [&](const State& state, const std::string& text) {
      CHECK_THROWS_MATCHES(load_state_dict(*target, state), StateError, says(text));
      CHECK(learning_rates(*target) == std::vector{0.5, 0.5});
      CHECK(state_dict(*target).at("state").dict().empty());
    };
    State state = state_dict(*source);
    state["state"]["1"]["exp_avg_sq"] = torch::zeros(1);
    refused(state, "'exp_avg_sq' has shape [1], but [5] is needed");
    state["state"]["1"] = State{{"step", 2}};
    refused(state, "'exp_avg' is missing");
    state["state"]["1"] = State{{"step", -2}};
    refused(state, "'step' is not a count");
    refused(AdamW{small_model()}.state_dict(), "saved by AdamW");
    refused(Adam{small_model()}.state_dict(), "the state has 1 parameter groups, the optimizer has 2");
    refused(Adam{{small_model(), {}}, {small_model(), {}}}.state_dict(), "group 0 has 2 parameters in the state and 1");
    refused(State{}, "no entry");
  };
  check(ours_with<Adam>({}));
  check(theirs_with<to::Adam>(to::AdamOptions{}));
}

TEST_CASE("LibTorch's optimizers step a tied tensor once, and reveal LBFGS", "[optim]") {
  const Tensor weight = leaf(torch::ones(1));
  to::SGD sgd{Tensors{weight, weight}, 0.25};
  CHECK(parameters(sgd).size() == 1);
  fulmen::detail::drop_duplicate_parameters(sgd);
  weight.sum().backward();
  sgd.step();
  CHECK(weight.item<double>() == 0.75);

  const to::LBFGS lbfgs{Tensors{weight}};
  CHECK(fulmen::detail::needs_closure<to::Optimizer>(lbfgs));
  CHECK_FALSE(fulmen::detail::needs_closure<to::Optimizer>(sgd));
}

TEST_CASE("A user's optimizer without state keeps its rates", "[optim]") {
  const support::Warnings warnings;
  SignDescent first{{{small_model(), {.lr = 0.25}}}};
  train(first, 3, 4);
  CHECK_THAT(distance(parameters(first)[1], small_model()[1]), Catch::Matchers::WithinAbs(0.25, 1e-6));
  SignDescent second{{{small_model()}}};
  load_state_dict(second, state_dict(first));
  CHECK(learning_rates(second) == std::vector{0.25});
  CHECK(support::Warnings::messages().empty());
}

}  // namespace optimizers_test
