#pragma once

#include <fulmen/policies/compiled/replaying.hpp>

namespace fulmen {

/// Records the training step, and runs it as fused kernels. Results are as accurate as LibTorch's, but not the same
/// bits. What cannot be replayed runs eagerly.
class Compiled : public detail::compiled::Replaying {
 public:
  Compiled() : Compiled{CompiledOptions{}} {}
  explicit Compiled(const CompiledOptions& options)
      : Replaying{"Compiled", {.max_recordings = options.max_recordings}} {}
};

}  // namespace fulmen
