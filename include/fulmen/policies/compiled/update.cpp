#include <algorithm>

#include <fulmen/policies/compiled/update.hpp>

namespace fulmen::detail::compiled {

void describe(graph::Update& update, const optim::SGDOptions& options, UpdateCount count) {
  update.rule = graph::Update::Rule::sgd;
  update.nesterov = options.nesterov;
  update.penalty = options.weight_decay;
  update.rate = options.lr;
  update.keep[0] = options.momentum;
  update.take[0] = count.is_first ? 1 : 1 - options.dampening;
}

std::optional<double> clipping_factor_for(const std::vector<at::Tensor>& parameters, double limit) {
  double squares = 0;
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.grad().defined()) continue;
    if (!parameter.requires_grad() || !is_fusable(parameter) || !graph::can_update(parameter, parameter.grad()))
      return std::nullopt;
    squares += graph::sum_of_squares(parameter.grad());
  }
  return std::isfinite(squares) ? std::optional{std::min(limit / (std::sqrt(squares) + 1e-6), 1.0)} : std::nullopt;
}

}  // namespace fulmen::detail::compiled
