#pragma once

// When a step cannot be followed any further, its calls so far are carried out eagerly. Each placeholder becomes the
// tensor that it stood for, and the step goes on as it would have without the engine.

#include <cstddef>
#include <optional>
#include <vector>

#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/graph/trace/recorded_function.hpp>

namespace fulmen::detail::graph {

class CatchUp {
 public:
  explicit CatchUp(PendingStep& step) : step_{step}, real_{step.tensors} {}

  /// `then` is the call that could not be put off, which may have drawn already.
  void run(TraitsTable& traits, c10::function_ref<void()> then) {
    Redraw redraw{traits, step_.drawn};
    const CatchingKernels listening{redraw};
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    std::vector<Placeholder::Marks> marks;
    marks.reserve(real_.size());
    for (std::size_t handle = 0; handle < real_.size(); ++handle) {
      const Placeholder* const placeholder = step_.placeholders[handle];
      marks.push_back(placeholder != nullptr ? placeholder->marks()
                                             : Placeholder::Marks{.flag = has_flag(real_[handle])});
    }
    const auto retire = c10::make_scope_exit([&] {
      for (Placeholder* placeholder : step_.placeholders) {
        if (placeholder != nullptr) placeholder->retire();
      }
    });
    {
      const auto restore_flags = c10::make_scope_exit([&] {
        for (const Input& input : step_.inputs.all()) set_flag(input.tensor, marks[input.handle].flag);
      });
      substitute_changed_inputs();
      for (std::size_t index = 0; index < step_.path.size(); ++index) index = carry_out(index);
    }
    point_to_present_memory();
    for (std::size_t handle = 0; handle < real_.size(); ++handle) {
      if (step_.placeholders[handle] != nullptr && real_[handle].has_storage())
        Placeholder::restore(real_[handle], marks[handle]);
    }
    then();
  }

 private:
  /// Forward must read what an input held when it was used, so a copy stands in for each that has changed since.
  void substitute_changed_inputs() {
    for (const Input& input : step_.inputs.all()) {
      if (input.copy == nullptr || !(input.closed_as || input.is_borrowed || input.has_changed())) continue;
      real_[input.handle] = input.layout().over(input.cloned_from(input.copy).storage());
      if (!input.requires_grad) continue;
      set_flag(input.tensor, true);
      torch::autograd::impl::set_gradient_edge(real_[input.handle], torch::autograd::impl::gradient_edge(input.tensor));
    }
  }

  /// Carries out one call of the path, or all those of a custom backward. Returns the last that it has dealt with.
  std::size_t carry_out(std::size_t index) {
    const Call& call = *step_.path[index];
    if (call.kind == Call::Kind::read) return index;
    if (call.kind == Call::Kind::backward_start) return hand_over_backward(index);
    const DispatchStateGuard as_called{state_for(call)};
    c10::Stack stack = arguments_for(call, index, step_.numbers, [&](std::size_t handle) { return real_[handle]; });
    if (call.kind == Call::Kind::function) {
      const AutogradNode& own = step_.functions[functions_.size()].node;
      if (own) attach_function(own, stack);
      functions_.push_back(own ? AutogradNode{} : RecordedFunction::attached_to(stack));
      return index;
    }
    call.generator ? draw_again(call, stack) : perform(call, stack);
    for_each_made(call, stack, [&](std::size_t handle, const at::Tensor& tensor) {
      if (step_.placeholders[handle] != nullptr) {
        Placeholder::become(real_[handle], tensor);
      } else {
        real_[handle] = tensor;
      }
    });
    return index;
  }

  /// Repeats a draw that depends on values from the same state of its generator, so that it gives the same numbers.
  void draw_again(const Call& call, c10::Stack& stack) {
    Sample& sample = step_.samples[samples_++];
    std::optional<GeneratorState> now;
    if (sample.has_run) now.emplace(sample.before.generator());
    sample.before.restore();
    perform(call, stack);
    if (now) now->restore();
  }

  /// The calls of a custom backward that was followed go to its node, and wait for autograd. Those of one that was
  /// broken off are dropped, since the function's own node is still there.
  std::size_t hand_over_backward(std::size_t first) {
    std::size_t last = first;
    while (last + 1 < step_.path.size() && step_.path[last]->kind != Call::Kind::backward_end) ++last;
    const AutogradNode& node = functions_[static_cast<std::size_t>(step_.path[first]->arguments[0].value.toInt())];
    if (!node) return last;
    recorded_function(node).take_backward(step_, first, *step_.path[last], real_);
    for (std::size_t handle = step_.path[first]->first_made; handle < step_.path[last]->first_made; ++handle) {
      if (step_.placeholders[handle] != nullptr) recorded_function(node).owe(handle, real_[handle]);
    }
    return last;
  }

  /// From here on, and in backward, each tensor is to lie where it would have lain eagerly.
  void point_to_present_memory() {
    for (const Input& input : step_.inputs.all()) {
      const at::Tensor& own = real_[input.handle];
      if (own.is_same(input.tensor) || input.closed_as || input.is_borrowed) continue;
      point(own.storage(), input.extent.data, input.tensor.storage());
      if (version_of(input.tensor) != input.version) own.unsafeGetTensorImpl()->bump_version();
    }
    for (const Exposure& exposure : step_.exposures)
      point(real_[exposure.memory].storage(), exposure.storage.data(), exposure.storage);
  }

  static void point(const c10::Storage& storage, const void* data, const c10::Storage& owner) {
    const auto release = [](void* held) { delete static_cast<c10::Storage*>(held); };
    storage.set_data_ptr_noswap({const_cast<void*>(data), new c10::Storage{owner}, release, storage.device()});
  }

  PendingStep& step_;
  std::vector<at::Tensor> real_;         // by handle
  std::vector<AutogradNode> functions_;  // null where the function's own node serves
  std::size_t samples_ = 0;
};

}  // namespace fulmen::detail::graph
