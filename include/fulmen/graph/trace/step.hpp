#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include <fulmen/graph/trace/call.hpp>
#include <fulmen/graph/trace/inputs.hpp>

namespace fulmen::detail::graph {

/// How a section of a step ends. A step is one section, unless it calls for backward or an update itself.
struct Ending {
  bool has_loss = false;
  bool keeps_graph = false;  ///< Backward leaves the history as it is.
  bool is_last = true;
  std::size_t carried_calls = 0;       ///< As in `PendingStep`.
  std::vector<std::size_t> outputs{};  ///< The placeholders that the code hands over, the loss first,
  std::vector<std::size_t> held{};     ///< those that it holds on to,
  std::vector<std::size_t> leaves{};   ///< and those of them on which it has set `requires_grad`.

  friend bool operator==(const Ending&, const Ending&) = default;
};

/// A value that a segment has computed. It stays as it is for the rest of the step.
struct Kept {
  const std::byte* data;
  Index bytes;
  at::Tensor tensor;                      ///< Its owner, unless it lies in the workspace.
  const Rearrangement* layout = nullptr;  ///< Null if it lies as usual.
};

/// A copy of a placeholder's memory, to which the step's code has a pointer.
struct Exposure {
  std::size_t memory;  ///< The handle of the first placeholder that lies in it.
  c10::Storage storage;
  const std::byte* original;

  void require_unchanged() const {
    if (storage.nbytes() > 0 && std::memcmp(storage.data(), original, storage.nbytes()) != 0)
      refuse("the step writes through a pointer to a tensor that it has computed");
  }
};

/// A call whose draws depend on values, and where its generator stood before it.
struct Sample {
  GeneratorState before;
  bool has_run = false;
};

/// What the recorder does with a call. recorder.hpp shows the moves between these states.
enum class RecorderState : std::uint8_t {
  off,        ///< Calls go straight to LibTorch.
  following,  ///< Calls are put off. At one that cannot be, the step catches up and goes on eagerly.
  strict,     ///< Calls are put off. One that cannot be, or that needs a value, throws `Unrecordable`.
};

/// All that the step's code has done so far.
struct PendingStep {
  RecorderState state = RecorderState::off;
  bool is_export = false;  ///< Nothing is computed, and nothing outside the step may change.

  Path path;
  std::vector<StepNumber> numbers;
  Inputs inputs;
  std::vector<at::Tensor> drawn;           ///< The random numbers so far.
  std::vector<at::Tensor> tensors;         ///< By handle.
  std::vector<Placeholder*> placeholders;  ///< By handle, and null for a tensor that is real.
  std::size_t carried_calls = 0;  ///< How many calls of earlier sections stay, for placeholders that are left over.

  std::size_t segments = 0;  ///< How many have been computed.
  std::vector<Kept> kept;
  std::size_t kept_layouts = 0;  ///< A hash of their layouts.
  std::vector<Exposure> exposures;
  std::vector<Sample> samples;

  /// A custom autograd function that the step has called.
  struct Function {
    AutogradNode node;  ///< Null once its backward has been followed.
    std::vector<std::size_t> outputs;
  };
  std::vector<Function> functions;
  /// While such a function's backward runs, the first handle that forward has not made. Otherwise 0.
  std::size_t first_of_backward = 0;

  [[nodiscard]] const Exposure* exposure_of(const Placeholder& placeholder) const {
    const auto found = std::ranges::find(exposures, placeholder.memory(), &Exposure::memory);
    return found == exposures.end() ? nullptr : &*found;
  }

  /// Forgets the step. Placeholders that have not become real go back to their calls, for the next step to use.
  void clear() {
    for (std::size_t handle = 0; !exposures.empty() && handle < tensors.size(); ++handle) {
      if (placeholders[handle] != nullptr && !placeholders[handle]->is_retired()) placeholders[handle]->expose({});
    }
    for (const auto& call : path) {
      for (std::size_t i = 0, handle = call->first_made; i < call->made.size() && handle < tensors.size();
           ++i, ++handle) {
        if (placeholders[handle] != nullptr && !placeholders[handle]->is_retired())
          call->made[i].placeholder = std::move(tensors[handle]);
      }
    }
    inputs.clear();
    functions.clear();
    tensors.clear();
    placeholders.clear();
    path.clear();
    numbers.clear();
    drawn.clear();
    kept.clear();
    exposures.clear();
    samples.clear();
    carried_calls = segments = kept_layouts = 0;
  }
};

}  // namespace fulmen::detail::graph
