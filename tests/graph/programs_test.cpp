#include "support/pch.hpp"

#include <random>

#include "graph/harness.hpp"
#include "graph/operations.hpp"

namespace programs_test {

namespace {

using namespace graph_tests;
using Catch::Matchers::ContainsSubstring;
namespace F = torch::nn::functional;

std::vector<Operation> all_operations() {
  std::vector<Operation> all = elementwise_operations();
  for (const auto& more : {reducing_operations(), moving_operations()}) all.insert(all.end(), more.begin(), more.end());
  return all;
}

/// Each instruction set in turn.
const graph::Kernels* kernels_for(std::size_t seed) {
  const auto all = graph::supported_kernels();
  return all[seed % all.size()];
}

struct Dice {
  std::mt19937 random;

  explicit Dice(unsigned seed) : random{seed} { torch::manual_seed(seed); }
  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>(random() % count); }
  std::int64_t from(std::initializer_list<std::int64_t> choices) { return choices.begin()[below(choices.size())]; }
  auto pick(const auto& items) { return items[random() % items.size()]; }
};

/// More for a longer search: `FULMEN_PROGRAMS=5000 ./dev test graph`.
unsigned programs() {
  const char* given = std::getenv("FULMEN_PROGRAMS");
  return given != nullptr ? static_cast<unsigned>(std::stoul(given)) : 120;
}

TEST_CASE("Each operation is right on each instruction set", "[graph]") {
  const graph::Kernels* kernels = GENERATE(from_range(graph::supported_kernels()));
  torch::manual_seed(1);
  for (const Operation& operation : all_operations()) {
    CAPTURE(operation.name);
    require_right([&](const Tensors& x) { return operation.apply(x[0], x[1]); },
                  {torch::randn({7, 37}) * 2, torch::randn({7, 37})}, kernels);
  }
}

TEST_CASE("NaN and infinity spread as in LibTorch", "[graph]") {
  const float special = GENERATE(NAN, INFINITY, -INFINITY);
  CAPTURE(special);
  torch::manual_seed(1);
  const Tensors inputs{torch::randn({3, 5}), torch::randn({3, 5})};
  inputs[0][0][1] = special;
  inputs[1][2][3] = special;
  std::size_t turn = 0;
  for (const Operation& operation : all_operations()) {
    // At infinity LibTorch's own answer depends on the processor. Its max() takes another way at NaN, and so is eager.
    if ((operation.name == "gelu" && !std::isnan(special)) || (operation.name == "max" && std::isnan(special)))
      continue;
    CAPTURE(operation.name);
    require_right([&](const Tensors& x) { return operation.apply(x[0], x[1]); }, inputs, kernels_for(++turn));
  }
}

TEST_CASE("The elementary functions are accurate in relation to their values", "[graph]") {
  const auto forced = using_kernels(GENERATE(from_range(graph::supported_kernels())));
  const Tensor sizes = torch::cat({torch::logspace(-30, 1.9, 500), torch::linspace(0.001, 10, 500)});
  const Tensor x = torch::cat({sizes, -sizes});
  using Method = Tensor (Tensor::*)() const;
  const auto check = [](Method method, const Tensor& where) {
    const Tensor value = Harness{}([&](const Tensors& own) { return (own[0].*method)(); }, {where})[0];
    CHECK((value / (where.to(torch::kDouble).*method)() - 1).abs().max().item<double>() < 4 * 0x1p-23);
  };
  for (const Method method : {&Tensor::exp, &Tensor::expm1, &Tensor::tanh, &Tensor::sigmoid}) check(method, x);
  check(&Tensor::log, torch::logspace(-44, 38, 1000));
  check(&Tensor::log1p, x.index({x > -1}));
  const Tensor errors =
      Harness{}([](const Tensors& own) { return own[0].erf(); }, {x})[0] / x.to(torch::kDouble).erf() - 1;
  CHECK(errors.abs().max().item<double>() < 8 * 0x1p-23);
}

TEST_CASE("Random programs are as accurate as LibTorch's float32", "[graph]") {
  const unsigned seed = GENERATE(range(0U, programs()));
  Dice dice{seed};
  const std::int64_t rows = dice.from({0, 1, 1, 2, 5, 16, 33, 64, 97});
  const std::int64_t columns = dice.from({0, 1, 1, 3, 8, 17, 48, 67, 130});
  CAPTURE(seed, rows, columns);
  std::vector<std::tuple<Operation, std::size_t, std::size_t>> steps;
  std::string text;
  while (steps.size() < 10) {
    const Operation operation = dice.pick(all_operations());
    if (rows * columns == 0 && (operation.name.ends_with("max") || operation.name == "var")) continue;
    const std::size_t known = 4 + steps.size();
    steps.emplace_back(operation, known - 1 - dice.below(3), dice.below(known));
    text +=
        fmt::format("{} = {} of {}, {}\n", known, operation.name, std::get<1>(steps.back()), std::get<2>(steps.back()));
  }
  INFO(text);
  const Function program = [&](const Tensors& x) {
    Tensors pool{x[0], x[1].t(), x[2].expand({rows, columns}), x[3].expand({rows, columns})};
    for (const auto& [operation, a, b] : steps)
      pool.push_back(operation.apply(pool[a], pool[b]).expand({rows, columns}));
    return pool.back() + pool[8].tanh() + pool[0];
  };
  const Tensors inputs{torch::randn({rows, columns}), torch::randn({columns, rows}), torch::randn({columns}),
                       torch::randn({rows, 1})};
  require_right(program, inputs, kernels_for(seed));

  const Tensors exact = Harness{/*exact=*/true}(program, inputs);
  const Tensors eager = eagerly(program, inputs, torch::kFloat);
  for (std::size_t i = 0; i < eager.size(); ++i) CHECK(exact[i].allclose(eager[i], 0, 0, /*equal_nan=*/true));
}

void require_all_fused(const Function& function, const Tensors& inputs, std::size_t seed, const std::string& name) {
  const std::string explanation = require_right(function, inputs, kernels_for(seed));
  CHECK_THAT(explanation, ContainsSubstring(name));
  for (const auto line : std::views::split(explanation, '\n')) {
    const std::string text{line.begin(), line.end()};
    if (text.starts_with("  LibTorch")) CHECK_THAT(text, !ContainsSubstring(name));
  }
}

TEST_CASE("Layers of random shapes have kernels of their own", "[graph]") {
  const unsigned seed = GENERATE(range(0U, programs() / 8));
  CAPTURE(seed);
  Dice dice{seed};
  const std::int64_t n = dice.from({1, 2, 5});
  const std::int64_t c = dice.from({1, 3, 8});
  const std::int64_t h = dice.from({5, 6, 9});
  const std::int64_t w = dice.from({5, 8, 19});
  const Tensor images =
      torch::randn({n, c, h, w})
          .contiguous(seed % 4 == 3 ? torch::MemoryFormat::ChannelsLast : torch::MemoryFormat::Contiguous);
  const std::vector stride{dice.from({1, 1, 2}), dice.from({1, 1, 3})};
  const std::vector padding{dice.below(2), dice.below(2)};
  const std::vector size{dice.from({2, 3}), dice.from({2, 3})};
  const std::int64_t dilation = dice.from({1, 2});
  const bool flag = dice.below(2) == 0;
  const auto check = [&](const std::string& name, const Tensors& inputs, const Function& function) {
    CAPTURE(name);
    require_all_fused(function, inputs, seed, name);
  };
  using X = const Tensors&;

  check("convolution", {images, torch::randn({5, c, size[0], size[1]}), torch::randn({5})},
        [&](X x) { return torch::conv2d(x[0], x[1], flag ? x[2] : Tensor{}, stride, padding, dilation); });
  check("convolution", {images[0].transpose(0, 1), torch::randn({2, c, size[0]}), torch::randn({2})},
        [&](X x) { return torch::conv1d(x[0], x[1], x[2], stride[1], padding[0], dilation); });
  check("max_pool", {images}, [&](X x) { return torch::max_pool2d(x[0].relu(), size, stride, padding, 1, flag); });
  check("max_pool", {images}, [&](X x) { return torch::max_pool2d(x[0], 2); });
  check("max_pool", {images.where(images < 1.5, NAN).where(images > 0, -INFINITY)},
        [&](X x) { return torch::max_pool2d(x[0], size, stride, padding); });
  check("avg_pool", {images}, [&](X x) { return torch::avg_pool2d(x[0], size, stride, padding); });
  check("layer_norm", {images, torch::randn({h, w}), torch::randn({h, w})},
        [&](X x) { return flag ? torch::layer_norm(x[0], {h, w}, x[1], x[2]) : torch::layer_norm(x[0], {w}); });
  check("batch_norm", {flag ? images : images.reshape({-1, c}), torch::randn({c}), torch::randn({c})}, [&](X x) {
    const Tensor means = x[1].detach().clone();
    const Tensor variances = x[2].detach().exp();
    const Tensor normal = torch::batch_norm(x[0], x[1], x[2], means, variances, true, 0.3, 1e-5, false);
    return torch::cat({normal.flatten(), means, variances});
  });

  const Tensor mask = torch::rand({h, 7}) < 0.7;
  mask[0] = false;
  check("attention", {images.contiguous(), torch::randn({n, 7, c, w}), torch::randn({n, c, 7, w}), mask}, [&](X x) {
    const auto masked = seed % 3 == 0 ? std::optional{x[3]} : std::nullopt;
    return torch::scaled_dot_product_attention(x[0], x[1].transpose(1, 2), x[2], masked, 0, flag && !masked);
  });

  const Tensor labels = torch::randint(w, {h});
  check("embedding", {torch::randn({w, c * 3}), labels},
        [&](X x) { return torch::embedding(x[0], x[1].expand({2, h}), flag ? 1 : -1); });
  check("gather", {torch::randn({h, w}), labels}, [&](X x) { return x[0].gather(1, x[1].unsqueeze(1)); });
  const std::int64_t reduction = dice.from({at::Reduction::None, at::Reduction::Mean, at::Reduction::Sum});
  check("nll_loss", {torch::randn({h, w}), labels, torch::rand({w})}, [&](X x) {
    return torch::cross_entropy_loss(x[0], x[1], flag ? x[2].detach() : Tensor{}, reduction, 2, seed % 2 * 0.1);
  });
}

TEST_CASE("Large products and loops are right on one thread and on two", "[graph]") {
  const auto restore = c10::make_scope_exit([before = torch::get_num_threads()] { torch::set_num_threads(before); });
  torch::set_num_threads(GENERATE(1, 2));
  const auto [rows, columns, depth] =
      GENERATE(std::tuple{130, 1100, 70}, std::tuple{700, 45, 300}, std::tuple{50, 131, 1300});
  torch::manual_seed(1);
  const Function layers = [](const Tensors& x) {
    const Tensor hidden = torch::linear(x[0], x[1], x[2]).tanh();
    return torch::layer_norm(hidden.mm(x[1]) + x[0], {x[0].size(1)});
  };
  const Tensors inputs{torch::randn({rows, depth}), torch::randn({columns, depth}) / 30, torch::randn({columns})};
  CHECK_THAT(require_right(layers, inputs, graph::supported_kernels().back()), ContainsSubstring("addmm + tanh"));
}

TEST_CASE("A bad label or index throws LibTorch's error from a replay", "[graph]") {
  const std::int64_t bad = GENERATE(as<std::int64_t>{}, -1, 4, std::int64_t{1} << 40U);
  int turn = 0;
  const auto check = [&](const Function& function) {
    CAPTURE(bad, ++turn);
    Harness harness;
    const Tensor table = torch::randn({4, 4});
    harness(function, {table, torch::arange(4)});
    const Tensors inputs{table, torch::tensor({std::int64_t{0}, bad, std::int64_t{1}, std::int64_t{2}})};
    CHECK_THROWS_AS(harness(function, inputs), c10::Error);
    harness(function, {table, torch::arange(4)});
    CHECK(harness.way == graph::Way::replayed);
  };
  check([](const Tensors& x) { return F::cross_entropy(x[0], x[1]); });
  check([](const Tensors& x) { return torch::embedding(x[0], x[1]); });
  check([](const Tensors& x) { return x[0].index_select(0, x[1]); });
  check([](const Tensors& x) { return x[0].gather(1, x[1].unsqueeze(1)); });
  check([](const Tensors& x) { return x[0].scatter_add(1, x[1].unsqueeze(1), x[0].slice(1, 0, 1)); });
  check([](const Tensors& x) { return x[0] * torch::one_hot(x[1], 4); });
}

}  // namespace

}  // namespace programs_test
