#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include <ATen/ops/cat.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/optim/detail/line_search.hpp>
#include <fulmen/optim/lbfgs.hpp>

namespace fulmen::detail {

inline std::int64_t max_evaluations(const optim::LBFGSOptions& options) {
  return options.max_eval.value_or(options.max_iter * 5 / 4);
}

/// One step of L-BFGS, which is up to `max_iter` moves.
class LbfgsStep {
 public:
  LbfgsStep(const optim::LBFGS::Group& group, LbfgsMemory& memory, c10::function_ref<at::Tensor()> closure)
      : parameters_{group.params}, options_{group.options}, memory_{memory}, closure_{closure} {}

  /// Returns the closure's first loss.
  at::Tensor run() {
    const std::int64_t until = memory_.evaluations + max_evaluations(options_);
    const c10::NoGradGuard no_grad;
    at::Tensor first_loss = loss();
    LinePoint here = measure(first_loss);
    for (std::int64_t left = options_.max_iter; left > 0 && !is_stationary(here) && plan_move(here); --left) {
      if (options_.line_search_fn == optim::LineSearch::strong_wolfe) {
        here = search(here, until - memory_.evaluations);
        move(memory_.length = here.length);
      } else {
        move(memory_.length);
        if (left > 1) here = measure(loss());
      }
      if (memory_.evaluations >= until || has_settled(here)) break;
    }
    return first_loss;
  }

 private:
  static double largest(const at::Tensor& vector) { return vector.abs().max().item<double>(); }
  [[nodiscard]] double slope(const at::Tensor& gradient) const {
    return gradient.dot(memory_.direction).item<double>();
  }
  [[nodiscard]] bool is_stationary(const LinePoint& here) const {
    return largest(here.gradient) <= options_.tolerance_grad;
  }

  [[nodiscard]] bool has_settled(const LinePoint& here) const {
    return largest(memory_.direction.mul(memory_.length)) <= options_.tolerance_change ||
           std::abs(here.loss - memory_.loss) < options_.tolerance_change;
  }

  at::Tensor loss() {
    const c10::AutoGradMode gradients_on{true};
    return closure_();
  }

  /// The loss and the gradient that a call of the closure has left behind.
  LinePoint measure(const at::Tensor& value) {
    ++memory_.evaluations;
    std::vector<at::Tensor> parts;
    for (const at::Tensor& parameter : parameters_) {
      const at::Tensor& gradient = parameter.grad();
      parts.push_back(gradient.defined() ? gradient.to_dense().flatten() : parameter.new_zeros({parameter.numel()}));
    }
    const double sign = options_.maximize ? -1 : 1;
    return {.loss = sign * value.item<double>(), .gradient = at::cat(parts).mul_(sign)};
  }

  /// Learns from where the last move led, and chooses the next. False if that would not lead downhill.
  bool plan_move(const LinePoint& here) {
    if (memory_.iterations++ == 0) {  // nothing is known of the curvature yet
      memory_.scale = here.gradient.new_ones({});
      memory_.length = here.gradient.abs().sum().reciprocal().clamp_max(1).mul(options_.lr).item<double>();
    } else {
      remember(memory_.direction.mul(memory_.length), here.gradient.sub(memory_.gradient));
      memory_.length = options_.lr;
    }
    memory_.loss = here.loss;
    memory_.gradient = here.gradient;
    memory_.direction = times_inverse_hessian(here.gradient.neg());
    return !(slope(here.gradient) > -options_.tolerance_change);
  }

  void remember(at::Tensor last_move, at::Tensor change) {
    const at::Tensor curvature = change.dot(last_move);
    if (!(curvature.item<double>() > 1e-10)) return;  // the estimate must stay positive definite
    memory_.scale = curvature.div(change.dot(change));
    memory_.inverse_curvatures.push_back(curvature.reciprocal());
    memory_.gradient_changes.push_back(std::move(change));
    memory_.moves.push_back(std::move(last_move));
    while (std::ssize(memory_.moves) > options_.history_size) {
      for (auto* history : {&memory_.gradient_changes, &memory_.moves, &memory_.inverse_curvatures})
        history->pop_front();
    }
  }

  /// The two-loop recursion. It overwrites `vector`.
  [[nodiscard]] at::Tensor times_inverse_hessian(at::Tensor vector) const {
    std::vector<at::Tensor> shares(memory_.moves.size());
    for (std::size_t i = memory_.moves.size(); i-- > 0;) {
      shares[i] = memory_.moves[i].dot(vector).mul(memory_.inverse_curvatures[i]);
      vector.sub_(memory_.gradient_changes[i], shares[i].item());
    }
    vector.mul_(memory_.scale);
    for (std::size_t i = 0; i < memory_.moves.size(); ++i) {
      vector.add_(memory_.moves[i],
                  shares[i].sub(memory_.gradient_changes[i].dot(vector).mul(memory_.inverse_curvatures[i])).item());
    }
    return vector;
  }

  void move(double length) {
    std::int64_t offset = 0;
    for (const at::Tensor& parameter : parameters_) {
      parameter.add_(memory_.direction.narrow(0, offset, parameter.numel()).view(parameter.sizes()), length);
      offset += parameter.numel();
    }
  }

  LinePoint search(const LinePoint& here, std::int64_t retries) {
    std::vector<at::Tensor> start;
    start.reserve(parameters_.size());
    for (const at::Tensor& parameter : parameters_) start.push_back(parameter.clone());
    const auto probe = [&](double length) {
      move(length);
      const LinePoint there = measure(loss());
      for (const auto& [parameter, before] : ranges::views::zip(parameters_, start)) parameter.copy_(before);
      return LinePoint{length, there.loss, there.gradient, slope(there.gradient)};
    };
    const LinePoint origin{0, here.loss, here.gradient, slope(here.gradient)};
    return WolfeSearch{probe, origin, largest(memory_.direction), retries}.from(memory_.length);
  }

  const std::vector<at::Tensor>& parameters_;
  const optim::LBFGSOptions& options_;
  LbfgsMemory& memory_;
  c10::function_ref<at::Tensor()> closure_;
};

}  // namespace fulmen::detail
