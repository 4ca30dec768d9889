#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace fulmen::optim {

/// Tensors that are updated with the same options.
template <class Options>
struct ParamGroup {
  const std::vector<at::Tensor> params;  ///< Fixed, since the optimizer's state follows their order.
  Options options{};                     ///< May change between steps.
};

}  // namespace fulmen::optim
