#pragma once

#include <cmath>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>
#include <torch/nn/module.h>

#include <fulmen/core/metrics.hpp>
#include <fulmen/core/options.hpp>

namespace fulmen {

/// The arguments of `Tensor::backward`.
struct BackwardOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool create_graph = false;           ///< Records the backward pass, for higher derivatives.
  at::Tensor gradient{};               ///< Of the loss, if that is no scalar.
  std::vector<at::Tensor> inputs{};    ///< Accumulates into these alone.
  std::optional<bool> retain_graph{};  ///< Keeps the graph for another pass.
};

/// The trainer's clipping options.
struct Clipping {
  [[no_unique_address]] detail::NamedOnly named_only{};
  ClipAlgorithm algorithm = ClipAlgorithm::norm;  ///< What `limit` limits.
  double limit = 0;                               ///< Off at 0 or less.
};

namespace detail {

inline void refuse_lost_options(const BackwardOptions& options) {
  if (!options.create_graph && !options.gradient.defined() && options.inputs.empty() && !options.retain_graph) return;
  misconfigured(
      "[backward] the module's backward hook would ignore the options given to optimizers.backward. Remove the hook, "
      "or the options.");
}

inline void run_backward(const at::Tensor& loss, const BackwardOptions& options) {
  if (!loss.requires_grad()) {
    misconfigured(
        "[backward] the loss depends on no parameter that requires a gradient. Remove the detach() or "
        "NoGradGuard, or return std::nullopt from training_step to skip the batch.");
  }
  const auto inputs = options.inputs.empty() ? std::nullopt : std::optional<at::TensorList>{options.inputs};
  loss.backward(options.gradient, options.retain_graph, options.create_graph, inputs);
}

/// The dense numbers of each gradient there is, once even if its parameter is listed twice. Changing them changes it.
inline std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> values;
  std::unordered_set<const void*> seen;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    values.push_back(gradient.is_sparse() ? gradient._values() : gradient);
  }
  return values;
}

inline std::vector<at::Tensor> tensors_except(std::vector<at::Tensor> all, const std::vector<at::Tensor>& excepted) {
  std::unordered_set<const void*> known;
  for (const at::Tensor& tensor : excepted) known.insert(tensor.unsafeGetTensorImpl());
  std::erase_if(all, [&](const at::Tensor& tensor) { return known.contains(tensor.unsafeGetTensorImpl()); });
  return all;
}

inline void drop_gradients(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
}

inline void scale_gradients(const std::vector<at::Tensor>& parameters, double factor) {
  const c10::AutoGradMode no_grad{false};
  for (const at::Tensor& gradient : gradient_values(parameters)) gradient.mul_(factor);
}

/// The norm of each tensor, in at least float32, as one vector.
inline at::Tensor norms_of(const std::vector<at::Tensor>& tensors, double order) {
  std::vector<at::Tensor> norms;
  for (const at::Tensor& tensor : tensors) {
    const auto type = c10::promoteTypes(tensor.scalar_type(), at::kFloat);
    const at::Tensor values = tensor.numel() == 0 ? tensor.new_zeros({1}) : tensor;
    norms.push_back(at::linalg_vector_norm(values, order, std::nullopt, false, type).to(tensors.front().device()));
  }
  return at::stack(norms);
}

inline void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  const auto gradients = gradient_values(parameters);
  if (gradients.empty()) return;
  const at::Tensor total = at::linalg_vector_norm(norms_of(gradients, 2));
  const at::Tensor factor = total.add(1e-6).reciprocal().mul(limit).clamp_max(1);  // on the device: nobody waits
  for (const at::Tensor& gradient : gradients) gradient.mul_(factor.to(gradient.device()));
}

inline void clip_by_value(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  for (const at::Tensor& gradient : gradient_values(parameters)) gradient.clamp_(-limit, limit);
}

/// The norm of each gradient of `parameters` under its name in `module`, and their total, rounded as in Lightning.
inline Metrics gradient_norms(const torch::nn::Module& module, const std::vector<at::Tensor>& parameters, double order,
                              std::string_view separator) {
  const c10::AutoGradMode no_grad{false};
  const auto gradients = gradient_values(parameters);
  if (gradients.empty()) return {};
  const auto rounded = [&](const std::vector<at::Tensor>& values) {
    return std::round(at::linalg_vector_norm(norms_of(values, order), order).item<double>() * 1e4) / 1e4;
  };
  const std::string prefix = fmt::format("grad_{}_norm", with_point(order));
  Metrics norms{{prefix + "_total", rounded(gradients)}};
  std::unordered_set<const void*> unnamed;
  for (const at::Tensor& parameter : parameters) unnamed.insert(parameter.unsafeGetTensorImpl());
  for (const auto& named : module.named_parameters()) {
    if (!named.value().grad().defined() || unnamed.erase(named.value().unsafeGetTensorImpl()) == 0) continue;
    norms[fmt::format("{}{}{}", prefix, separator, named.key())] = rounded(gradient_values({named.value()}));
  }
  return norms;
}

}  // namespace detail

/// Clips the gradients of `parameters`, as the trainer does by default. A tied parameter counts once.
inline void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping) {
  if (!(clipping.limit > 0)) return;
  (clipping.algorithm == ClipAlgorithm::norm ? detail::clip_by_norm : detail::clip_by_value)(parameters,
                                                                                             clipping.limit);
}

}  // namespace fulmen
