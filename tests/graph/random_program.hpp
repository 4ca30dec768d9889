#pragma once

#include "support/pch.hpp"

#include "graph/layers.hpp"
#include "graph/operations.hpp"

namespace graph_tests {

inline std::vector<Operation> all_operations() {
  std::vector<Operation> all = elementwise_operations();
  for (const auto& more : {reducing_operations(), moving_operations()}) all.insert(all.end(), more.begin(), more.end());
  return all;
}

/// More for a longer search: `FULMEN_PROGRAMS=5000 ./dev test graph`.
inline unsigned programs() {
  const char* given = std::getenv("FULMEN_PROGRAMS");
  return given != nullptr ? static_cast<unsigned>(std::stoul(given)) : 120;
}

/// Ten operations on a pool of matrices. Some of the results are read on the way.
struct RandomProgram {
  struct Step {
    Operation operation;
    std::size_t a, b;
    bool is_read;
  };
  std::vector<Step> steps;
  std::string text;

  RandomProgram(Dice& dice, const std::function<bool(std::string_view name)>& allows, bool reads = true) {
    while (steps.size() < 10) {
      const Operation operation = dice.pick(all_operations());
      if (!allows(operation.name)) continue;
      const std::size_t known = 4 + steps.size();
      const Step& step =
          steps.emplace_back(Step{operation, known - 1 - dice.below(3), static_cast<std::size_t>(dice.below(known)),
                                  dice.below(8) == 0 && reads});
      text += fmt::format("{} = {} of {}, {}{}\n", known, operation.name, step.a, step.b,
                          step.is_read ? ", which is read" : "");
    }
  }

  Tensor operator()(const Tensors& x) const {
    const auto sizes = x[0].sizes();
    Tensors pool{x[0], x[1].t(), x[2].expand(sizes), x[3].expand(sizes)};
    for (const auto& [operation, a, b, is_read] : steps) {
      pool.push_back(operation.apply(pool[a], pool[b]).expand(sizes));
      if (is_read && pool.back().abs().sum().item<double>() < 0) pool.back() = -pool.back();
    }
    return pool.back() + pool[8].tanh() + pool[0];
  }

  static Tensors inputs(std::int64_t rows, std::int64_t columns) {
    return {torch::randn({rows, columns}), torch::randn({columns, rows}), torch::randn({columns}),
            torch::randn({rows, 1})};
  }
};

}  // namespace graph_tests
