#pragma once

#include <fulmen/policies/compiled/replaying.hpp>

namespace fulmen {

/// Records the training step, and replays it with LibTorch's own bits. It saves the cost of autograd. What cannot be
/// replayed runs eagerly.
class Captured : public detail::compiled::Replaying {
 public:
  Captured() : Captured{CompiledOptions{}} {}
  explicit Captured(const CompiledOptions& options)
      : Replaying{"Captured", {.exact = true, .max_recordings = options.max_recordings}} {}
};

}  // namespace fulmen
