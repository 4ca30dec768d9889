#include <cstddef>
#include <cstdint>
#include <limits>
#include <unordered_map>
#include <utility>

#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> values;
  for (const at::Tensor& parameter : distinct(parameters)) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    if (gradient.is_conj()) gradient = gradient.resolve_conj();
    values.push_back(gradient.is_sparse() ? gradient._values() : gradient);
  }
  return values;
}

void drop_gradients(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
}

void scale_gradients(const std::vector<at::Tensor>& parameters, double factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters), [&](at::TensorList alike) { at::_foreach_mul_(alike, factor); });
}

void scale_gradients(const std::vector<at::Tensor>& parameters, const at::Tensor& factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters),
                 [&](at::TensorList alike) { at::_foreach_mul_(alike, factor.to(alike[0].device())); });
}

at::Tensor norms_of(std::vector<at::Tensor> tensors, double order) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) tensor = tensor.new_zeros({1});
  }
  std::vector<at::Tensor> parts;
  for_each_alike(tensors, [&](at::TensorList alike) {
    const auto norms = at::_foreach_norm(alike, order, at_least_float(alike[0].scalar_type()));
    parts.push_back(at::stack(norms).to(tensors.front().device()));
  });
  return parts.size() == 1 ? parts.front() : at::cat(parts);
}

at::Tensor non_finite_flag(const std::vector<at::Tensor>& tensors) {
  const c10::AutoGradMode no_grad{false};
  return norms_of(tensors, std::numeric_limits<double>::infinity())
      .square()
      .isfinite()
      .all()
      .logical_not()
      .to(at::kFloat);
}

Metrics GradientNorms::read() const {
  Metrics norms;
  const at::Tensor on_host = names.empty() ? values : values.cpu();
  for (std::size_t i = 0; i < names.size(); ++i) norms[names[i]] = values_of<double>(on_host)[i];
  return norms;
}

GradientNorms name_norms(const torch::nn::Module& module, const std::vector<at::Tensor>& owners,
                         const at::Tensor& norms, double order, std::string_view separator) {
  const std::string prefix = fmt::format("grad_{}_norm", with_point(order));
  std::vector names{prefix + "_total"};
  std::vector values{at::linalg_vector_norm(norms, order)};
  std::unordered_map<const void*, at::Tensor> unnamed;
  for (std::int64_t i = 0; const at::Tensor& owner : owners) unnamed[owner.unsafeGetTensorImpl()] = norms[i++];
  for (const auto& named : module.named_parameters()) {
    const auto found = unnamed.extract(named.value().unsafeGetTensorImpl());
    if (found.empty()) continue;
    names.push_back(fmt::format("{}{}{}", prefix, separator, named.key()));
    values.push_back(found.mapped());
  }
  const at::Tensor whole = at::stack(values).to(at::kDouble).mul(1e4).add_(0.5).floor_();
  return {std::move(names), whole.div_(whole.new_full({}, 1e4))};  // given a number, a GPU would multiply by 1e-4
}

GradientNorms gradient_norms(const torch::nn::Module& module, std::vector<at::Tensor> parameters, double order,
                             std::string_view separator) {
  const c10::AutoGradMode no_grad{false};
  parameters = distinct(std::move(parameters));
  std::erase_if(parameters, [](const at::Tensor& parameter) { return !parameter.grad().defined(); });
  if (parameters.empty()) return {};
  return name_norms(module, parameters, norms_of(gradient_values(parameters), order), order, separator);
}

at::Tensor clipping_factor(const at::Tensor& norm, double limit) {
  return norm.add(1e-6).reciprocal().mul(limit).clamp_max(1);
}

void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  const auto gradients = gradient_values(parameters);
  if (gradients.empty()) return;
  scale_gradients(parameters, clipping_factor(at::linalg_vector_norm(norms_of(gradients, 2)), limit));
}

void clip_by_value(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  std::vector<at::Tensor> gradients = gradient_values(parameters);
  for (at::Tensor& gradient : gradients) gradient = as_real(gradient);
  for_each_alike(gradients, [&](at::TensorList alike) {
    at::_foreach_clamp_min_(alike, -limit);
    at::_foreach_clamp_max_(alike, limit);
  });
}

}  // namespace fulmen::detail

namespace fulmen {

void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping) {
  if (!(clipping.limit > 0)) return;
  (clipping.algorithm == ClipAlgorithm::norm ? detail::clip_by_norm : detail::clip_by_value)(parameters,
                                                                                             clipping.limit);
}

}  // namespace fulmen
