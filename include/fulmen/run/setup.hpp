#pragma once

#include <optional>
#include <string>
#include <vector>

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/run/options.hpp>
#include <fulmen/run/stage.hpp>

namespace fulmen::detail {

/// Where a process stands among the run's processes, and what it computes with.
struct Placement {
  c10::Device device = c10::kCPU;
  int global_rank = 0;
  int local_rank = 0;
  int world_size = 1;
  int precision = 32;
  std::vector<c10::Device> devices{};   ///< `device`, and any further ones that the process uses.
  std::optional<c10::Stream> stream{};  ///< In place of the caller's.
};

/// What is settled when a run begins.
struct RunSetup {
  Stage entry_point = Stage::fit;
  TrainerOptions options{};
  RunOptions run_options{};
  Placement placement{};
  std::string group_separator = "/";
  std::optional<FixedPath> checkpoint{};  ///< `ckpt_path`, resolved when the run began.
  bool reports_between_steps = false;     ///< Whether a callback wants the values that are logged between steps.
};

}  // namespace fulmen::detail
