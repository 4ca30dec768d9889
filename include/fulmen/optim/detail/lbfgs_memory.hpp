#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// What L-BFGS carries from one iteration to the next. Its vectors span all parameters.
struct LbfgsMemory {
  std::int64_t evaluations = 0;
  std::int64_t iterations = 0;
  double length = 0;  ///< Of the last move, along `direction`.
  double loss = 0;    ///< Before that move, as is `gradient`.
  at::Tensor direction;
  at::Tensor gradient;
  at::Tensor scale;  ///< Of the inverse Hessian's first estimate.
  std::deque<at::Tensor> gradient_changes;
  std::deque<at::Tensor> moves;
  std::deque<at::Tensor> inverse_curvatures;

  /// Lists the members under PyTorch's names.
  static void fields(auto& memory, std::int64_t elements, auto&& field) {
    field("func_evals", memory.evaluations);
    field("n_iter", memory.iterations);
    field("t", memory.length);
    field("prev_loss", memory.loss);
    field.shaped("d", memory.direction, elements);
    field.shaped("H_diag", memory.scale, {});
    field.shaped("prev_flat_grad", memory.gradient, elements);
    field.shaped("old_dirs", memory.gradient_changes, elements);
    field.shaped("old_stps", memory.moves, elements);
    field.shaped("ro", memory.inverse_curvatures, {});
  }

  [[nodiscard]] bool is_whole() const {
    return moves.size() == gradient_changes.size() && moves.size() == inverse_curvatures.size() &&
           (iterations == 0 || (direction.defined() && gradient.defined() && scale.defined()));
  }

  /// Learns from where the last move led, and chooses the next direction.
  void choose_direction(double new_loss, const at::Tensor& new_gradient, std::int64_t history_size) {
    if (iterations++ == 0) {
      scale = new_gradient.new_ones({});
    } else {
      remember(direction.mul(length), new_gradient.sub(gradient), history_size);
    }
    loss = new_loss;
    gradient = new_gradient;
    direction = times_inverse_hessian(gradient.neg());
  }

 private:
  void remember(at::Tensor move, at::Tensor change, std::int64_t history_size) {
    const at::Tensor curvature = change.dot(move);
    if (!(curvature.item<double>() > 1e-10)) return;  // the estimate must stay positive definite
    scale = curvature.div(change.dot(change));
    inverse_curvatures.push_back(curvature.reciprocal());
    gradient_changes.push_back(std::move(change));
    moves.push_back(std::move(move));
    while (std::ssize(moves) > history_size) {
      for (auto* history : {&gradient_changes, &moves, &inverse_curvatures}) history->pop_front();
    }
  }

  /// The two-loop recursion. It overwrites `vector`.
  [[nodiscard]] at::Tensor times_inverse_hessian(at::Tensor vector) const {
    std::vector<at::Tensor> shares(moves.size());
    for (std::size_t i = moves.size(); i-- > 0;) {
      shares[i] = moves[i].dot(vector).mul(inverse_curvatures[i]);
      vector.sub_(gradient_changes[i], shares[i].item());
    }
    vector.mul_(scale);
    for (std::size_t i = 0; i < moves.size(); ++i) {
      vector.add_(moves[i], shares[i].sub(gradient_changes[i].dot(vector).mul(inverse_curvatures[i])).item());
    }
    return vector;
  }
};

}  // namespace fulmen::detail
