#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// A running average of a module's floating and complex tensors, which can stand in for them. Values are copied in and
/// out, since optimizers and strategies hold on to the tensors' memory.
class AveragedWeights {
 public:
  AveragedWeights() = default;

  /// Starts at the present values. The average is at least float32, in which small steps do not round away.
  AveragedWeights(const torch::nn::Module& module, bool use_buffers);

  /// Moves the average by `share` of the way to the present values.
  void move_average(double share);

  void show_average();

  void show_trained();

  /// Writes the average under each of the names that its tensor has in the module.
  void put_average(const torch::nn::Module& module, State& state_dict) const;

  [[nodiscard]] State state() const;

  /// Also gives the module its trained values.
  void load(const State& state);

 private:
  struct Entry {
    at::Tensor live;
    at::Tensor average;
    at::Tensor trained{};  ///< Defined while the module shows the average.

    /// A tensor that has been given another shape starts its average anew.
    void follow_shape();
  };

  /// `copy_` alone would broadcast a smaller tensor.
  static void copy_saved(const at::Tensor& target, const at::Tensor& saved);

  std::vector<Entry> entries_;
};

}  // namespace fulmen::detail
