#include "support/pch.hpp"

#include <numbers>
#include <random>

#include <fulmen/graph/ops/table.hpp>

#include "graph/harness.hpp"
#include "graph/layers.hpp"
#include "graph/random_program.hpp"

namespace programs_test {

namespace {

using namespace graph_tests;
using Catch::Matchers::ContainsSubstring;
namespace F = torch::nn::functional;

/// Each instruction set in turn.
const Kernels* kernels_for(std::size_t seed) {
  const auto all = supported_kernels();
  return all[seed % all.size()];
}

torch::Dtype type_for(std::size_t seed) { return seed / 3 % 2 == 0 ? torch::kFloat : torch::kDouble; }

/// Returns the operations that kernels have done.
std::set<std::string> require_fused(const Operation& operation, const Kernels* kernels, torch::Dtype type) {
  CAPTURE(operation.name);
  torch::manual_seed(1);
  const std::string explanation = require_right([&](const Tensors& x) { return operation.apply(x[0], x[1]); },
                                                {torch::randn({7, 37}) * 2, torch::randn({7, 37})}, kernels, type);
  for (const std::string& name : names_in(explanation, /*left_to_libtorch=*/true))
    CHECK_THAT(fmt::format(" {} ", operation.left_to_libtorch), ContainsSubstring(" " + name + " "));
  return names_in(explanation, /*left_to_libtorch=*/false);
}

TEST_CASE("Each operation is fused and right, in each type and on each instruction set", "[graph]") {
  const Kernels* kernels = GENERATE(from_range(supported_kernels()));
  const torch::Dtype type = GENERATE(torch::kFloat, torch::kDouble);
  for (const Operation& operation : all_operations()) require_fused(operation, kernels, type);
}

TEST_CASE("NaN and infinity spread as in LibTorch", "[graph]") {
  const float special = GENERATE(NAN, INFINITY, -INFINITY);
  CAPTURE(special);
  torch::manual_seed(1);
  const Tensors inputs{torch::randn({3, 5}), torch::randn({3, 5})};
  inputs[0][0][1] = special;
  inputs[1][2][3] = special;
  const auto depends_on_processor = [](std::string_view name) {
    return name == "hardswish" || name == "shrinks" || name == "celu" || name == "elu with scales";
  };
  std::size_t turn = 0;
  for (const Operation& operation : all_operations()) {
    // At infinity, and for the piecewise functions at NaN, LibTorch's own answer depends on the processor. Its max()
    // takes another way at NaN, and so is eager. Which part of a complex product is NaN, beside infinity, depends on
    // its compiler.
    if ((operation.name == "gelu" && !std::isnan(special)) || depends_on_processor(operation.name) ||
        (operation.name == "max" && std::isnan(special)) || operation.name.find("complex") != std::string_view::npos ||
        operation.name == "a Fourier transform")
      continue;
    CAPTURE(operation.name);
    ++turn;
    require_right([&](const Tensors& x) { return operation.apply(x[0], x[1]); }, inputs, kernels_for(turn),
                  type_for(turn));
  }
}

TEST_CASE("The elementary functions keep within their stated bounds", "[graph]") {
  const auto forced = using_kernels(GENERATE(from_range(supported_kernels())));
  const bool is_double = GENERATE(false, true);
  const torch::Dtype type = is_double ? torch::kDouble : torch::kFloat;
  const auto logspace = [&](double low, double high) { return torch::logspace(low, high, 5000, 10, type); };
  const Tensor sizes = torch::cat({logspace(-30, is_double ? 2.84 : 1.93), torch::linspace(0.001, 10, 20'000, type)});
  const Tensor x = torch::cat({sizes, -sizes});
  const auto check = [&](const char* name, double bound, const Tensor& where, const auto& function,
                         long double (*exact)(long double)) {
    const Tensor values =
        Harness{type}([&](const Tensors& own) { return std::invoke(function, own[0]); }, {where})[0].to(torch::kDouble);
    const Tensor arguments = where.to(torch::kDouble);
    long double worst = 0;
    for (std::int64_t i = 0; i < where.numel(); ++i)
      worst = std::max(
          worst, std::abs((values.const_data_ptr<double>()[i] / exact(arguments.const_data_ptr<double>()[i])) - 1));
    CAPTURE(name, is_double);
    CHECK(static_cast<double>(worst) / (is_double ? 0x1p-52 : 0x1p-23) <= bound);
    CHECK(values.isfinite().all().item<bool>());
  };
  check("exp", 2, x, &Tensor::exp, expl);
  check("expm1", 4, x, &Tensor::expm1, expm1l);
  check("tanh", 4, x, &Tensor::tanh, tanhl);
  check("sigmoid", 3, x, &Tensor::sigmoid, [](long double z) { return 1 / (1 + std::exp(-z)); });
  check("log", 3, torch::cat({is_double ? logspace(-320, 308) : logspace(-44, 38), sizes + 1e-4}), &Tensor::log, logl);
  check("log1p", 4, x.index({x > -1}), &Tensor::log1p, log1pl);
  const Tensor angles =
      torch::cat({x, x * 800, torch::arange(1, 5000, type) * (std::numbers::pi / 2), logspace(3, 30)});
  check("sin", 3, angles, &Tensor::sin, sinl);
  check("cos", 3, angles, &Tensor::cos, cosl);
  check("erf", 8, x, &Tensor::erf, erfl);
  check(
      "hypot", 2, is_double ? logspace(-300, 300) : logspace(-37, 37), [](const Tensor& z) { return z.hypot(z * 0.5); },
      [](long double z) { return std::hypot(z, z / 2); });
}

TEST_CASE("Statistics are right for numbers that are far from 0, equal, huge or tiny", "[graph]") {
  const std::int64_t rows = GENERATE(50, 4096, 60'000);
  const auto [center, spread] =
      GENERATE(std::pair{101325.3, 1.0}, std::pair{101325.3, 0.0}, std::pair{1e20, 1e19}, std::pair{1e-24, 1e-25});
  CAPTURE(rows, center, spread);
  torch::manual_seed(1);
  const Tensor x = (center + (spread * torch::randn({rows, 5}, torch::kDouble))).to(torch::kFloat);
  const Tensor exact = x.to(torch::kDouble);
  for (const Kernels* kernels : supported_kernels()) {
    const auto forced = using_kernels(kernels);
    const auto compiled = [&](const std::function<Tensor(const Tensor&)>& function) {
      return Harness{}([&](const Tensors& own) { return function(own[0]); }, {x})[0].to(torch::kDouble);
    };
    CHECK(compiled([](const Tensor& z) { return z.std(0); }).allclose(exact.std(0), 0x1p-22, 0));
    CHECK(compiled([](const Tensor& z) { return z.t().std(1); }).allclose(exact.std(0), 0x1p-22, 0));
    CHECK(compiled([](const Tensor& z) { return z.mean(0); }).allclose(exact.mean(0), 0x1p-21, 0));
    CHECK(compiled([](const Tensor& z) { return z.mean(); }).allclose(exact.mean(), 0x1p-21, 0));
    if (center != 101325.3) continue;
    const auto by_column = [](const Tensor& z) { return torch::batch_norm(z, {}, {}, {}, {}, true, 0.1, 1e-5, false); };
    const auto by_row = [&](const Tensor& z) { return torch::layer_norm(z.t(), {rows}).t(); };
    const Tensor standard = (exact - exact.mean(0)) / (exact.var(0, false) + 1e-5).sqrt();
    CHECK(compiled(by_column).allclose(standard, 0, 1e-5));
    CHECK(compiled(by_row).allclose(standard, 0, 1e-5));
  }
}

TEST_CASE("Random programs are as accurate as LibTorch, whose back end gives its bits", "[graph]") {
  const unsigned seed = GENERATE(range(0U, programs()));
  Dice dice{seed};
  const std::int64_t rows = dice.from({0, 1, 1, 2, 5, 16, 33, 64, 97, 300});
  const std::int64_t columns = dice.from({0, 1, 1, 3, 8, 17, 48, 67, 130});
  const RandomProgram program{dice, [&](std::string_view name) {
                                return rows * columns > 0 ||
                                       !(name.ends_with("max") || name == "var" || name == "integers");
                              }};
  CAPTURE(seed, rows, columns);
  INFO(program.text);
  const Tensors inputs = RandomProgram::inputs(rows, columns);
  require_right(program, inputs, kernels_for(seed), type_for(seed));
  require_same_bits(Harness{type_for(seed), /*exact=*/true}(program, inputs), eagerly(program, inputs, type_for(seed)));
}

TEST_CASE("Random programs give the bits of a recording of their own, whatever sizes came before", "[graph]") {
  const unsigned seed = GENERATE(range(0U, programs() / 3));
  Dice dice{seed};
  const RandomProgram program{dice, [](std::string_view) { return true; }};
  CAPTURE(seed);
  INFO(program.text);
  const auto forced = using_kernels(kernels_for(seed));
  const torch::Dtype type = type_for(seed);
  Harness compiled{type};
  Harness captured{type, /*exact=*/true};
  for (int step = 0; step < 8; ++step) {
    const std::int64_t rows = 1 + dice.below(step == 5 ? 3 : 150);
    const std::int64_t columns = seed % 2 == 0 ? 19 : 1 + dice.below(70);
    CAPTURE(step, rows, columns);
    const Tensors inputs = RandomProgram::inputs(rows, columns);
    require_same_bits(compiled(program, inputs), Harness{type}(program, inputs));
    require_same_bits(captured(program, inputs), eagerly(program, inputs, type));
  }
}

TEST_CASE("A product whose factor has one row keeps LibTorch's bits for sizes that vary", "[graph]") {
  const Function function = [](const Tensors& x) { return x[0].t().unsqueeze(2).bmm(x[1].t().unsqueeze(1)).mean(1); };
  Harness captured{torch::kDouble, /*exact=*/true};
  for (const auto& [rows, columns] : {std::pair{11, 20}, {30, 57}, {62, 35}, {52, 148}}) {
    const Tensors inputs{torch::randn({rows, columns}), torch::randn({rows, columns})};
    require_same_bits(captured(function, inputs), eagerly(function, inputs, torch::kDouble));
  }
}

TEST_CASE("Each operation has one recording for all sizes", "[graph]") {
  for (const Operation& operation : all_operations()) {
    CAPTURE(operation.name);
    const Function function = [&](const Tensors& x) { return operation.apply(x[0], x[1]); };
    Harness harness;
    for (const auto& [rows, columns] : {std::pair{7, 37}, {11, 29}, {13, 31}, {90, 23}, {5, 71}}) {
      const Tensors inputs{torch::randn({rows, columns}), torch::randn({rows, columns})};
      require_as_accurate(harness(function, inputs), function, inputs);
    }
    // LibTorch's own formula for the gradient of max() asks for plain sizes.
    CHECK((harness.execution == graph::Execution::replayed) == (operation.name != "max"));
  }
}

TEST_CASE("Layers of random shapes have kernels of their own", "[graph]") {
  const unsigned seed = GENERATE(range(0U, programs() / 8));
  for_each_layer(seed, [&](const std::string& name, const Tensors& inputs, const Function& function) {
    CAPTURE(seed, name);
    const std::string explanation = require_right(function, inputs, kernels_for(seed), type_for(seed));
    CHECK_THAT(explanation, ContainsSubstring(name));
    for (const std::string& left : names_in(explanation, /*left_to_libtorch=*/true))
      CHECK_THAT(left, !ContainsSubstring(name));
  });
}

TEST_CASE("Layers keep LibTorch's bits under its back end", "[graph]") {
  const unsigned seed = GENERATE(range(0U, 4U));
  for_each_layer(seed, [&](const std::string& name, const Tensors& inputs, const Function& function) {
    CAPTURE(seed, name);
    require_same_bits(Harness{type_for(seed), /*exact=*/true}(function, inputs),
                      eagerly(function, inputs, type_for(seed)));
  });
}

/// Its layers pass images on with their channels last. Each read makes a segment keep them so.
Tensor image_network(const Tensors& x, bool reads) {
  const auto read = [&](const Tensor& y) { return reads && y.sum().item<double>() > 1e30 ? -y : y; };
  const Tensor fine = read(torch::group_norm(torch::conv2d(x[0], x[1], {}, 1, 1), 4)).tanh_();
  const Tensor coarse = read(torch::conv2d(torch::avg_pool2d(fine, 2), x[2], {}, 1, 1));
  const Tensor wide = torch::upsample_bilinear2d(coarse, {fine.size(2), fine.size(3)}, false);
  Tensor both = read(torch::batch_norm(torch::cat({fine, wide}, 1), {}, {}, {}, {}, true, 0.1, 1e-5, false));
  both.narrow(1, 3, 2).mul_(2);
  return both.flatten(1).sum(1, true) * 0.01 + both.atan().select(1, 4).flatten(1) + wide.narrow(2, 1, 2).mean();
}

TEST_CASE("Images are right in whatever layout they are passed on, across reads and for sizes that vary", "[graph]") {
  const bool reads = GENERATE(false, true);
  const Function function = [&](const Tensors& x) { return image_network(x, reads); };
  torch::manual_seed(1);
  Harness harness;
  for (const auto& [count, height, width] :
       {std::array{3, 8, 10}, {4, 9, 12}, {9, 17, 13}, {11, 18, 22}, {10, 20, 21}, {1, 4, 5}}) {
    CAPTURE(reads, count, height, width);
    const Tensors inputs{torch::randn({count, 3, height, width}), torch::randn({24, 3, 3, 3}),
                         torch::randn({20, 24, 3, 3}) / 10};
    const Tensors outcome = harness(function, inputs);
    require_as_accurate(outcome, function, inputs);
    require_same_bits(outcome, Harness{}(function, inputs));
  }
  CHECK(harness.recordings < 6);
}

TEST_CASE("Dropout has LibTorch's bits, and leaves the generator where LibTorch does", "[graph]") {
  const auto forced = using_kernels(GENERATE(from_range(supported_kernels())));
  const double rate = GENERATE(0.1, 0.5, 1e-12);
  const Function function = [&](const Tensors& x) { return torch::dropout(x[0].t(), rate, true) * torch::rand({1}); };
  const Tensors inputs{torch::ones({GENERATE(13, 104, 347), 6})};
  const auto steps = [&](const auto& run) {
    torch::manual_seed(1);
    Tensors all;
    for (int step = 0; step < 4; ++step) all.push_back(run()[0]);
    all.push_back(at::detail::getDefaultCPUGenerator().get_state());
    return all;
  };
  Harness harness{torch::kFloat, /*exact=*/true};
  require_same_bits(steps([&] { return harness(function, inputs); }),
                    steps([&] { return eagerly(function, inputs, torch::kFloat); }));
}

TEST_CASE("The gradient of a weight that each time step uses is one product", "[graph]") {
  const Function function = [](const Tensors& x) {
    Tensor hidden = x[0];
    for (int step = 0; step < 6; ++step) hidden = torch::linear(hidden, x[1]).tanh();
    return hidden;
  };
  torch::manual_seed(1);
  const std::int64_t width = GENERATE(37, 128);
  const Tensors inputs{torch::randn({5, width}), torch::randn({width, width}) / 11};
  CHECK_THAT(require_right(function, inputs, supported_kernels().back()),
             ContainsSubstring(fmt::format("[{0}, {0}] over 30", width)));
}

TEST_CASE("Each rule is used by one of these tests", "[graph]") {
  std::set<std::string> used;
  for (const Operation& operation : all_operations())
    used.merge(require_fused(operation, kernels_for(0), torch::kFloat));
  for_each_layer(0, [&](const std::string&, const Tensors& inputs, const Function& function) {
    used.merge(names_in(require_right(function, inputs, kernels_for(0)), /*left_to_libtorch=*/false));
  });
  std::set<std::string_view> unused;
  for (const graph::Table* table : {&graph::operations(), &graph::complex_operations()}) {
    for (const auto& [name, row] : *table) {
      if (row.rule != nullptr && (row.traits & graph::for_files) == 0 && !used.contains(std::string{name}))
        unused.insert(name);
    }
  }
  CAPTURE(unused);
  CHECK(unused.empty());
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
  CHECK_THAT(require_right(layers, inputs, supported_kernels().back()), ContainsSubstring("addmm + tanh"));
  require_right([](const Tensors& x) { return image_network(x, false); },
                {torch::randn({rows / 10, 3, 30, 22}), torch::randn({24, 3, 3, 3}), torch::randn({20, 24, 3, 3}) / 10},
                supported_kernels().back());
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
    CHECK(harness.execution == graph::Execution::replayed);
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
