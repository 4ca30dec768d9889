#include "support/pch.hpp"

#include <random>

#include <fulmen/graph/backends/cpu/backend.hpp>
#include <fulmen/graph/decompose/expansions.hpp>
#include <fulmen/graph/ir/verify.hpp>
#include <fulmen/graph/passes/dead_code.hpp>

namespace ir_test {

namespace {

using Catch::Matchers::ContainsSubstring;
namespace graph = fulmen::detail::graph;
using graph::Index;
using graph::Primitive;
using graph::Size;

TEST_CASE("Sizes are polynomials, which have one form", "[graph]") {
  graph::Symbols symbols;
  symbols.bind(0, 5);
  symbols.bind(1, 7);
  const Size n = symbols.symbol(0);
  const Size m = symbols.symbol(1);
  CHECK(((n + 1) * (n - 1)).text() == "s0*s0-1");
  CHECK((n * m * 6 / (m * 2)).text() == "3*s0");
  CHECK((((n - 3) / 2) + 1).text() == "((s0-3)/(2))+1");
  CHECK(common_divisor(n * m * 6, n * 4).text() == "2*s0");
  CHECK((n * 64 == 64 * n && n > 1 && n * m != 0));
  CHECK(symbols.take_guards(false).empty());
}

TEST_CASE("A formula has the value of its integers, and its guards hold only where the answers do", "[graph]") {
  std::mt19937 random{GENERATE(range(0U, 200U))};
  std::vector<unsigned> choices(12);
  for (unsigned& choice : choices) choice = random();
  const auto compute = [&]<class Number>(const Number& first, const Number& second) {
    std::vector<Number> pool{first, second, 3, 64};
    for (const unsigned choice : choices) {
      const Number a = pool[choice / 8 % pool.size()];
      const Number b = pool[choice / 256 % 4];
      pool.push_back(std::array<Number, 4>{a + b, a * b, a / b, a % b}.at(choice % 4));
    }
    return std::pair{pool.back(), pool.back() - pool[9]};
  };
  graph::Symbols symbols;
  const auto bind = [&] {
    const std::pair<Index, Index> values{2 + (random() % 9), 2 + (random() % 9)};
    symbols.bind(0, values.first);
    symbols.bind(1, values.second);
    return compute(values.first, values.second);
  };
  bind();
  const auto [formula, difference] = compute(symbols.symbol(0), symbols.symbol(1));
  const std::pair answers{difference < 0, difference == 0};
  const graph::Guards guards = symbols.take_guards(false);
  CHECK(all_hold(guards));
  for (int trial = 0; trial < 30; ++trial) {
    const auto [value, plain_difference] = bind();
    CHECK(formula.value() == value);
    CHECK(all_hold(guards) == (answers == std::pair{plain_difference < 0, plain_difference == 0}));
  }
}

/// relu(x * w) for x of s0 rows, and an exp that nothing uses.
graph::Graph small_graph(graph::Symbols& symbols) {
  graph::Graph made;
  symbols.bind(0, 5);
  const auto input = [&](const graph::Sizes& sizes) {
    const std::size_t value =
        made.add({.role = graph::Value::Role::input, .bytes = sizes.product() * 4, .index = made.values.size()});
    return graph::View{value, torch::kFloat, sizes, row_major_strides(sizes)};
  };
  const graph::View x = input({symbols.symbol(0), 3});
  const graph::View w = input({4, 3});
  const graph::Node source;
  graph::Builder builder{made, graph::target_of<graph::cpu::Cpu>};
  builder.source = &source;
  const graph::Term product = graph::Term{&builder, x}.times(graph::Term{&builder, w}.transposed());
  map(Primitive::exp, product);
  made.outputs.push_back(map(Primitive::relu, product).view);
  return made;
}

TEST_CASE("A graph prints as a line for each value and node", "[graph]") {
  graph::Symbols symbols;
  graph::Graph small = small_graph(symbols);
  remove_dead_code(small);
  CHECK(text_of(small) ==
        "%0 = input 0\n"
        "%1 = input 1\n"
        "%2: Float[s0, 4] = matmul(%0: Float[s0, 3], %1: Float[3, 4] by [1, 3])\n"
        "%4: Float[s0, 4] = relu(%2: Float[s0, 4])\n"
        "return %4: Float[s0, 4]\n");
}

TEST_CASE("The verifier names the node that breaks a rule", "[graph]") {
  graph::Symbols symbols;
  const graph::Graph sound = small_graph(symbols);
  CHECK_NOTHROW(verify(sound));
  const auto check = [&](const std::string& problem, void (*spoil)(graph::Graph&)) {
    graph::Graph spoiled = sound;
    spoil(spoiled);
    CHECK_THROWS_WITH(verify(spoiled), ContainsSubstring(problem));
  };
  check("relu(%2: Double[s0, 4])` has operands that do not fit",
        [](graph::Graph& g) { g.nodes[2].reads[0].type = torch::kDouble; });
  check("do not fit", [](graph::Graph& g) { g.nodes[0].reads[1].sizes[0] = 2; });
  check("do not fit", [](graph::Graph& g) { g.nodes[1].reads.push_back(g.nodes[1].reads[0]); });
  check("reaches beyond its value", [](graph::Graph& g) { g.nodes[0].reads[0].offset = 1; });
  check("nothing has made", [](graph::Graph& g) { std::swap(g.nodes[0], g.nodes[1]); });
  check("nothing has made", [](graph::Graph& g) { g.nodes.pop_back(); });
  check("is there already", [](graph::Graph& g) { g.nodes.push_back(g.nodes[1]); });
  check("has been overwritten", [](graph::Graph& g) { g.values[3].previous = 2; });
  check("after backward has begun", [](graph::Graph& g) { g.nodes[1].phase = graph::Phase::backward; });
}

}  // namespace

}  // namespace ir_test
