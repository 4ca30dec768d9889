#pragma once

#include <functional>
#include <utility>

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

/// The base of such a layer, by which `Ddp` and `Sharded` find it in a module.
class LinkedToRanks {
 public:
  void link_ranks(c10::intrusive_ptr<RankLink> link) { link_ = std::move(link); }

 protected:
  c10::intrusive_ptr<RankLink> link_;
};

}  // namespace fulmen::detail
