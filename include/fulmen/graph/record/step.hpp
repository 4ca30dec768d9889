#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>

#include <fulmen/graph/record/call.hpp>

namespace fulmen::detail::graph {

/// How a piece of a step ends. A step is one piece, unless it calls for backward or an update itself.
struct Ending {
  bool has_loss = false;
  bool keeps_graph = false;  ///< Backward leaves the history as it is.
  bool is_last = true;
  std::size_t carried_calls = 0;
  std::vector<std::size_t> outputs{};  ///< The placeholders that the code hands over, the loss first,
  std::vector<std::size_t> held{};     ///< those that it holds on to,
  std::vector<std::size_t> leaves{};   ///< and those of them on which it has set `requires_grad`.

  friend bool operator==(const Ending&, const Ending&) = default;
};

/// All that the step's code has done so far and that is yet to be computed.
struct PendingStep {
  Path path;
  std::vector<StepNumber> numbers;
  Inputs inputs;
  std::vector<at::Tensor> drawn;
  std::vector<at::Tensor> tensors;         ///< By handle.
  std::vector<Placeholder*> placeholders;  ///< By handle, and null for a tensor that is real.
  std::size_t carried_calls = 0;           ///< Those of earlier pieces, which the placeholders that are left over need.

  /// Hands the placeholders that have not become real back to their calls.
  void clear() {
    for (const auto& call : path) {
      for (std::size_t i = 0, handle = call->first_made; i < call->made.size() && handle < tensors.size();
           ++i, ++handle) {
        if (placeholders[handle] != nullptr && !placeholders[handle]->is_retired())
          call->made[i].placeholder = std::move(tensors[handle]);
      }
    }
    tensors.clear();
    placeholders.clear();
    path.clear();
    numbers.clear();
    inputs.clear();
    drawn.clear();
    carried_calls = 0;
  }

  /// Carries the calls out eagerly, so that each placeholder becomes the tensor that it stood for. `then` is the call
  /// that could not be put off, which may have drawn already.
  void catch_up(TraitsTable& traits, const auto& then) {
    Redraw redraw{traits, drawn};
    const CatchingKernels listening{redraw};
    std::vector<Placeholder::Marks> marks;
    marks.reserve(tensors.size());
    for (std::size_t handle = 0; handle < tensors.size(); ++handle) {
      marks.push_back(placeholders[handle] ? placeholders[handle]->marks()
                                           : Placeholder::Marks{.flag = has_flag(tensors[handle])});
    }
    const auto finish = c10::make_scope_exit([&] {
      for (Placeholder* placeholder : placeholders) {
        if (placeholder != nullptr) placeholder->retire();
      }
    });
    const auto restore_flags = [&] {
      for (const Input& input : inputs.all()) set_flag(input.tensor, marks[input.handle].flag);
    };
    try {
      perform_all();
    } catch (...) {
      restore_flags();
      throw;
    }
    restore_flags();
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    for (std::size_t handle = 0; handle < tensors.size(); ++handle) {
      if (placeholders[handle] != nullptr) Placeholder::restore(tensors[handle], marks[handle]);
    }
    then();
  }

 private:
  void perform_all() {
    std::vector<at::Tensor> real = tensors;
    for (const Input& input : inputs.all()) {
      if (input.copy == nullptr || !(input.closed_as || input.borrowed || input.has_changed())) continue;
      const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
      const View whole{0, c10::kByte, {input.extent.bytes}, {1}};
      const at::Tensor copy = whole.over(borrowed_storage(input.copy, input.extent.bytes, c10::kCPU)).clone();
      real[input.handle] = input.layout().over(copy.storage());
      if (!input.requires_grad) continue;
      set_flag(input.tensor, true);
      torch::autograd::impl::set_gradient_edge(real[input.handle], torch::autograd::impl::gradient_edge(input.tensor));
    }
    for (std::size_t index = 0; index < path.size(); ++index) {
      const Call& call = *path[index];
      const InMode as_called{mode_for(call)};
      c10::Stack stack = arguments_for(call, index, numbers, real);
      perform(call, stack);
      for_each_made(call, stack, [&](std::size_t handle, const at::Tensor& tensor) {
        if (placeholders[handle] != nullptr) {
          Placeholder::become(real[handle], tensor);
        } else {
          real[handle] = tensor;
        }
      });
    }
  }
};

}  // namespace fulmen::detail::graph
