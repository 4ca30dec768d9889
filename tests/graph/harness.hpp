#pragma once

// Runs a function of tensors through the engine, with no trainer, and compares it with LibTorch.

#include "support/pch.hpp"

#include <functional>
#include <string>
#include <vector>

#include <fulmen/base/holders.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/kernels/targets.hpp>

namespace graph_tests {

namespace graph = fulmen::detail::graph;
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
  const Tensor weights = torch::arange(result.numel(), torch::kDouble).cos().to(result.scalar_type());
  return (result * weights.view(result.sizes())).sum();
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
  explicit Harness(bool exact = false) : engine_{{.exact = exact, .max_recordings = 8}} {
    static_cast<void>(engine_.wants({}));
  }

  graph::Way way = graph::Way::eager;

  Tensors operator()(const Function& function, const Tensors& inputs) {
    const Tensors parameters = parameters_like(inputs, torch::kFloat);
    REQUIRE(engine_.wants({}));
    Tensor result;
    Tensor loss = engine_.follow([&] { return loss_from(result = function(parameters)); });
    way = engine_.forward(std::array{&result}, &loss);
    INFO(engine_.failure());
    REQUIRE(way != graph::Way::eager);
    engine_.backward(torch::ones({}));
    return outcome_of(result, parameters);
  }

  [[nodiscard]] std::string explanation() const { return engine_.explanations().front(); }

 private:
  graph::Engine engine_;
};

/// The largest error among the elements that are finite in both.
inline double error_of(const Tensor& value, const Tensor& truth) {
  const Tensor errors = (value.to(torch::kDouble) - truth).abs().nan_to_num(0, 0, 0);
  return errors.numel() == 0 ? 0 : errors.max().item<double>();
}

/// Requires NaN and infinity where float32 has them, and elsewhere an error of the order of float32's. That may be 0 by
/// luck, so a few roundings of the largest value, or of 1, are always allowed.
inline void require_as_accurate(const Tensors& compiled, const Tensors& single, const Tensors& truth) {
  for (std::size_t i = 0; i < truth.size(); ++i) {
    CAPTURE(i);
    REQUIRE(compiled[i].sizes() == truth[i].sizes());
    const auto specials = [](const Tensor& x) { return x.where(~x.isfinite(), 0).nan_to_num(1, 2, 3); };
    if (!specials(compiled[i]).equal(specials(single[i])))
      FAIL_CHECK(compiled[i] << "\nis not finite where this is:\n" << single[i]);
    const double roundings = 8 * 0x1p-23 * std::max(1.0, error_of(truth[i], torch::zeros({})));
    CHECK(error_of(compiled[i], truth[i]) <= (8 * error_of(single[i], truth[i])) + roundings);
  }
}

/// Makes new programs use these kernels.
inline auto using_kernels(const graph::Kernels* kernels) {
  return fulmen::detail::ScopedValue{graph::chosen_kernels(), kernels};
}

/// Records the function on other values of the same layouts, replays it on these, and returns the explanation.
inline std::string require_right(const Function& function, const Tensors& inputs, const graph::Kernels* kernels) {
  CAPTURE(kernels->name);
  const auto forced = using_kernels(kernels);
  Harness harness;
  Tensors others;
  for (const Tensor& input : inputs) others.push_back(input.is_floating_point() ? input.clone().mul_(0.5) : input);
  harness(function, others);
  const Tensors compiled = harness(function, inputs);
  CHECK(harness.way == graph::Way::replayed);
  require_as_accurate(compiled, eagerly(function, inputs, torch::kFloat), eagerly(function, inputs, torch::kDouble));
  return harness.explanation();
}

}  // namespace graph_tests
