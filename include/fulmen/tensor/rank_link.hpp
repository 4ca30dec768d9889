#pragma once

#include <functional>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace fulmen::detail {

/// What a run lends to the layers that need all ranks.
struct RankLink : torch::CustomClassHolder {
  std::function<at::Tensor(const at::Tensor&)> sum;
  /// What this rank's loss has been divided by. It differs between ranks whose batches have different weights.
  std::function<double()> loss_divisor;
  bool awaits_backward = false;
};

}  // namespace fulmen::detail
