#pragma once

#include <memory>
#include <vector>

#include <fulmen/capture/parts.hpp>
#include <fulmen/capture/trace.hpp>

namespace fulmen::detail::capture {

/// All that one eager step did.
struct Step {
  Trace trace;
  std::vector<at::Tensor> leaves;
  std::shared_ptr<const void> output;  ///< As the step returned it. A replay copies it and puts its own tensors in.
  LogBuffer logs;
  Signature host_values;  ///< What the output and the logs hold besides tensors.
};

}  // namespace fulmen::detail::capture
