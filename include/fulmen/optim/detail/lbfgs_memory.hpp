#pragma once

#include <cstdint>
#include <deque>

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

  [[nodiscard]] bool is_whole() const;

  /// Learns from where the last move led, and chooses the next direction.
  void choose_direction(double new_loss, const at::Tensor& new_gradient, std::int64_t history_size);

 private:
  void remember(at::Tensor move, at::Tensor change, std::int64_t history_size);

  /// The two-loop recursion. It overwrites `vector`.
  [[nodiscard]] at::Tensor times_inverse_hessian(at::Tensor vector) const;
};

}  // namespace fulmen::detail
