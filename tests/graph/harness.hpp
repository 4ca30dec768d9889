#pragma once

// Runs a function of tensors through the engine, with no trainer, and compares it with LibTorch.

#include "support/pch.hpp"

#include <functional>
#include <ranges>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <fulmen/base/holders.hpp>
#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>
#include <fulmen/graph/engine.hpp>

namespace graph_tests {

namespace graph = fulmen::detail::graph;
using graph::cpu::Kernels;
using graph::cpu::supported_kernels;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

/// Any tensor from some others, of which the floating ones are parameters.
using Function = std::function<Tensor(const Tensors&)>;

inline Tensors parameters_like(const Tensors& inputs, torch::Dtype type) {
  Tensors own;
  for (const Tensor& input : inputs)
    own.push_back(input.is_floating_point() ? input.to(type, false, true).requires_grad_() : input);
  return own;
}

/// Weighs each element differently, so that a gradient in the wrong place shows.
inline Tensor loss_from(const Tensor& result) {
  const Tensor places = torch::arange(result.numel()).to(result.scalar_type());
  return (result * ((places / (places + 3)) - 0.6).view(result.sizes())).sum();
}

/// The result, and then the gradients.
inline Tensors outcome_of(const Tensor& result, const Tensors& parameters) {
  Tensors all{result.detach()};
  for (const Tensor& parameter : parameters)
    all.push_back(parameter.grad().defined() ? parameter.grad() : torch::zeros({}));
  return all;
}

inline Tensors eagerly(const Function& function, const Tensors& inputs, torch::Dtype type) {
  const Tensors parameters = parameters_like(inputs, type);
  const Tensor result = function(parameters);
  loss_from(result).backward();
  return outcome_of(result, parameters);
}

class Harness {
 public:
  explicit Harness(torch::Dtype type = torch::kFloat, bool exact = false)
      : type_{type}, engine_{{.exact = exact, .max_recordings = 32}} {}

  graph::Execution execution = graph::Execution::eager;
  int recordings = 0;

  Tensors operator()(const Function& function, const Tensors& inputs) {
    const Tensors parameters = parameters_like(inputs, type_);
    REQUIRE(engine_.wants({}));
    Tensor result;
    Tensor loss = engine_.follow([&] { return loss_from(result = function(parameters)); });
    execution = engine_.forward(std::array{&result}, &loss);
    recordings += execution == graph::Execution::recorded ? 1 : 0;
    INFO(engine_.failure());
    REQUIRE(execution != graph::Execution::eager);
    engine_.backward(torch::ones({}, type_));
    return outcome_of(result, parameters);
  }

  [[nodiscard]] std::string explanation() const { return engine_.explanations().front(); }

 private:
  torch::Dtype type_;
  graph::Engine engine_;
};

/// The operations that an explanation shows as left to LibTorch, or else as done by kernels.
inline std::set<std::string> names_in(const std::string& explanation, bool left_to_libtorch) {
  std::set<std::string> names;
  for (const auto line : std::views::split(explanation, '\n')) {
    const std::string text{line.begin(), line.end()};
    if (!text.starts_with("  ") || text.starts_with("  LibTorch") != left_to_libtorch) continue;
    std::istringstream words{text.substr(left_to_libtorch ? text.rfind(' ') : text.find(']') + 1)};
    for (std::string word; words >> word;) names.insert(word.ends_with('_') ? word.substr(0, word.size() - 1) : word);
  }
  return names;
}

/// The largest error among the elements that are finite in both.
inline double error_of(const Tensor& value, const Tensor& truth) {
  const Tensor errors = (value.to(torch::kDouble) - truth).abs().nan_to_num(0, 0, 0);
  return errors.numel() == 0 ? 0 : errors.max().item<double>();
}

/// LibTorch's error in float32, for the result and each gradient. It may be small by luck, so this is the largest at
/// these inputs and at some `neighbours`.
inline std::vector<double> errors_of_libtorch(const Function& function, Tensors inputs, int neighbours) {
  std::vector<double> errors(inputs.size() + 1);
  for (int turn = 0; turn <= neighbours; ++turn) {
    const Tensors single = eagerly(function, inputs, torch::kFloat);
    const Tensors truth = eagerly(function, inputs, torch::kDouble);
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] = std::max(errors[i], error_of(single[i], truth[i]));
    for (Tensor& input : inputs) input = input.is_floating_point() ? input * 1.0001 : input;
  }
  return errors;
}

/// Requires NaN and infinity where LibTorch has them, and elsewhere an error of the order of LibTorch's. A few
/// roundings of the largest value, or of 1, are always allowed. For float64, which has no wider type to be judged by,
/// the bound is that of float32 in units of the last place.
inline void require_as_accurate(const Tensors& compiled, const Function& function, const Tensors& inputs) {
  const bool is_double = compiled[0].scalar_type() == torch::kDouble;
  const Tensors truth = eagerly(function, inputs, torch::kDouble);
  const Tensors eager = is_double ? truth : eagerly(function, inputs, torch::kFloat);
  for (std::size_t i = 0; i < truth.size(); ++i) {
    CAPTURE(i);
    REQUIRE(compiled[i].sizes() == truth[i].sizes());
    const auto specials = [](const Tensor& x) {
      return x.where(~x.isfinite(), 0).nan_to_num(1, 2, 3).to(torch::kFloat);
    };
    if (!specials(compiled[i]).equal(specials(eager[i])))
      FAIL_CHECK(compiled[i] << "\nis not finite where this is:\n" << eager[i]);
    const double roundings = 8 * 0x1p-23 * std::max(1.0, error_of(truth[i], torch::zeros({})));
    // Both of two results in float64 have such an error.
    const double error = error_of(compiled[i], truth[i]) / (is_double ? 2 * 0x1p-29 : 1);
    CHECK(error <= roundings + (error <= roundings ? 0 : 8 * errors_of_libtorch(function, inputs, 4)[i]));
  }
}

inline void require_same_bits(const Tensors& first, const Tensors& second) {
  REQUIRE(first.size() == second.size());
  for (std::size_t i = 0; i < first.size(); ++i) CHECK(first[i].allclose(second[i], 0, 0, /*equal_nan=*/true));
}

/// Makes new programs use these kernels.
inline auto using_kernels(const Kernels* kernels) {
  return fulmen::detail::ScopedValue{graph::cpu::chosen_kernels(), kernels};
}

/// Records the function on other values of the same layouts, replays it on these, and returns the explanation.
inline std::string require_right(const Function& function, const Tensors& inputs, const Kernels* kernels,
                                 torch::Dtype type = torch::kFloat) {
  CAPTURE(kernels->name, type);
  const auto forced = using_kernels(kernels);
  Harness harness{type};
  Tensors others;
  for (const Tensor& input : inputs) others.push_back(input.is_floating_point() ? input.clone().mul_(0.5) : input);
  harness(function, others);
  const Tensors compiled = harness(function, inputs);
  CHECK(harness.execution == graph::Execution::replayed);
  require_as_accurate(compiled, function, inputs);
  return harness.explanation();
}

}  // namespace graph_tests
