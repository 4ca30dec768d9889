#pragma once

#include <cstdint>

#include <fulmen/policies/ipu/options.hpp>

// Where the trainer and the IPU's options disagree.

namespace fulmen::detail::ipu {

/// One of the strategy's two sets of options.
struct StageOptions {
  Options options;
  bool manual;
  bool training;

  /// The trainer wins, and says so if the user had chosen otherwise.
  void reconcile(std::int64_t devices, std::int64_t accumulation);
};

}  // namespace fulmen::detail::ipu
