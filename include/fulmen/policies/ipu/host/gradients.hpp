#pragma once

#include <fulmen/policies/ipu/runtime.hpp>

namespace fulmen::detail::ipu {

/// Each sparse tensor is replaced by the numbers that it stores.
Tensors stored_values(Tensors tensors);

/// PopART's rule: halve if more than 1e-7 of the scaled gradients exceed an eighth of float16's range, else double.
/// The scale stays among float16's normal powers of two.
double next_loss_scale(double scale, const Tensors& gradients);

/// The gradients of one device iteration. None is there before it, and none survives it.
class Gradients {
 public:
  explicit Gradients(const Tensors& parameters);
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  [[nodiscard]] Tensors present() const;

 private:
  const Tensors& parameters_;
};

}  // namespace fulmen::detail::ipu
