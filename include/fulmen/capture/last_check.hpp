#pragma once

// A fit can end at any step, so its last replays are checked afterwards: the step runs once more, and is undone.

#include <cstddef>
#include <exception>
#include <optional>
#include <string>

#include <ATen/ops/empty_strided.h>

#include <fulmen/capture/observation.hpp>
#include <fulmen/core/guards.hpp>

namespace fulmen::detail::capture {

/// A copy with the same strides, even where they leave gaps or overlap.
inline at::Tensor strided_copy(const at::Tensor& tensor) {
  at::Tensor copy = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options());
  c10::DimVector sizes{tensor.sizes()};
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (tensor.strides()[d] == 0 && sizes[d] > 1) sizes[d] = 1;
  }
  copy.as_strided(sizes, tensor.strides()).copy_(tensor.as_strided(sizes, tensor.strides()));
  return copy;
}

/// Whether the module's tensors allow no further step, as when a table of a value per step has run out.
inline bool replay_throws(Recording& recording) {
  Rehearsal rehearsal{recording};
  rehearsal.forward(recording.sample.tensors);
  return rehearsal.threw();
}

/// How the step now differs from a recording, if it does. `forward()` must run it on the recording's sample, under
/// `observation`. What the recording changes is put back, and no gradient or logged value reaches the run.
template <class Forward>
std::optional<std::string> check_afterwards(Recording& recording, Observation& observation, Forward forward) {
  const GradientsOn gradients_on;
  std::optional<std::string> problem;
  bool threw = false;
  recording.program.memory().bind(recording.sample.tensors);
  recording.snapshot.take();
  try {
    forward();
    if (!observation.recorder.objection) problem = observation.compare_with(recording.step);
    if (observation.recorder.objection) problem = observation.recorder.objection;
  } catch (const std::exception& error) {
    problem = fmt::format("the step now fails with \"{}\"", first_line(error.what()));
    threw = true;
  }
  recording.snapshot.restore();
  if (threw && replay_throws(recording)) problem.reset();
  recording.program.memory().unbind();
  return problem == other_answer ? std::nullopt : problem;  // every replay has verified that itself
}

}  // namespace fulmen::detail::capture
