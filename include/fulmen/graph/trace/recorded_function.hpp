#pragma once

// A custom autograd function's backward is the user's code, so it runs in every step like the rest: when forward has
// ended, on placeholders for the gradients. Its calls then stand in for it.

#include <cstddef>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include <ATen/ops/zeros.h>

#include <fulmen/graph/trace/step.hpp>

namespace fulmen::detail::graph {

/// Gives a function's outputs the history `node`, which leads to its inputs. Those are the call's two arguments.
inline void attach_function(const AutogradNode& node, const c10::Stack& arguments) {
  node->next_edges().clear();
  for (const at::Tensor& input : arguments[0].toTensorVector())
    node->next_edges().push_back(input.defined() ? torch::autograd::impl::gradient_edge(input)
                                                 : torch::autograd::Edge{});
  for (std::uint32_t i = 0; const at::Tensor& output : arguments[1].toTensorVector()) {
    if (output.defined()) {
      output.unsafeGetTensorImpl()->set_autograd_meta(nullptr);  // it may be a view
      torch::autograd::impl::set_gradient_edge(output, {node, i});
    }
    ++i;
  }
}

/// The node of autograd that makes those calls, in a shadow run or when a step turns eager.
class RecordedFunction : public torch::autograd::Node {
 public:
  /// Hears the number of each call before it is made, and `none` after the last.
  std::function<void(std::size_t call)> on_call = [](std::size_t) {};
  bool with_symbols = false;

  /// Makes a node the history of a function's outputs. `arguments` are those of a `Call::Kind::function`.
  static AutogradNode attached_to(const c10::Stack& arguments) {
    AutogradNode node = make_autograd_node<RecordedFunction>();
    auto& own = static_cast<RecordedFunction&>(*node);
    for (const at::Tensor& output : arguments[1].toTensorVector()) {
      own.outputs_.push_back({output.defined() ? output.sym_sizes().vec() : std::vector<c10::SymInt>{},
                              output.defined() ? std::optional{output.options()} : std::nullopt});
      output.defined() ? own.add_input_metadata(output) : own.add_input_metadata(undefined_input{});
    }
    attach_function(node, arguments);
    for (const torch::autograd::Edge& edge : own.next_edges()) own.update_topological_nr(edge);
    return node;
  }

  /// The outputs' gradients as backward gets them: contiguous, and zeros where there is none.
  [[nodiscard]] std::vector<at::Tensor> completed(std::vector<at::Tensor> gradients) const {
    gradients.resize(outputs_.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (gradients[i].defined()) {
        gradients[i] = gradients[i].contiguous().variable_data();
      } else if (outputs_[i].options) {
        gradients[i] = at::zeros_symint(outputs_[i].sizes, *outputs_[i].options);
      }
    }
    return gradients;
  }

  /// Takes the calls from `backward_start`, which is the path's call `first`, to `backward_end`. `tensors` are by
  /// handle.
  void take_backward(const PendingStep& step, std::size_t first, const Call& end, std::span<const at::Tensor> tensors) {
    first_ = first;
    for (std::size_t i = first; i < step.path.size() && step.path[i].get() != &end; ++i) calls_.push_back(step.path[i]);
    results_ = end.arguments.front();
    for (const StepNumber& number :
         std::span{std::ranges::lower_bound(step.numbers, first, {}, &StepNumber::call), step.numbers.end()}) {
      if (number.call < first + calls_.size()) numbers_.push_back(number);
    }
    const auto capture = [&](const Argument& argument) {
      for (const std::size_t handle : argument.tensors) {
        const bool is_own =
            handle == none || (handle >= calls_.front()->first_made && step.placeholders[handle] != nullptr);
        if (!is_own)
          saved_.try_emplace(handle,
                             at::Tensor{tensors[handle].unsafeGetTensorImpl()->shallow_copy_and_detach(0, true)});
      }
    };
    for (const auto& call : calls_) std::ranges::for_each(call->arguments, capture);
    capture(results_);
  }

  /// A placeholder that backward has made and kept becomes real when this node runs.
  void owe(std::size_t handle, const at::Tensor& placeholder) { owed_.emplace(handle, placeholder); }

  void release_variables() override {
    calls_.clear();
    saved_.clear();
  }

 protected:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (calls_.empty()) refuse_second_backward();
    std::unordered_map<std::size_t, at::Tensor> tensors = saved_;
    const auto tensor_at = [&](std::size_t handle) { return tensors.at(handle); };
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const Call& call = *calls_[i];
      on_call(first_ + i);
      const DispatchStateGuard as_called{state_for(call)};
      c10::Stack stack = i == 0 ? c10::Stack{completed(gradients)}
                                : arguments_for(call, first_ + i, numbers_, tensor_at, with_symbols);
      if (i > 0) perform(call, stack);
      for_each_made(call, stack, [&](std::size_t handle, const at::Tensor& tensor) {
        tensors[handle] = tensor;
        if (const auto owed = owed_.find(handle); owed != owed_.end()) Placeholder::become(owed->second, tensor);
      });
    }
    on_call(none);
    std::vector<at::Tensor> results = results_.with(tensor_at).toTensorVector();
    for (at::Tensor& result : results) result = result.defined() ? result.variable_data() : result;
    return results;
  }

 private:
  struct Output {
    std::vector<c10::SymInt> sizes;
    std::optional<at::TensorOptions> options;  // none for one that has no gradient
  };

  std::vector<Output> outputs_;
  std::size_t first_ = 0;
  Path calls_;
  Argument results_;
  std::vector<StepNumber> numbers_;
  std::unordered_map<std::size_t, at::Tensor> saved_;
  std::unordered_map<std::size_t, at::Tensor> owed_;
};

inline RecordedFunction& recorded_function(const AutogradNode& node) { return static_cast<RecordedFunction&>(*node); }

}  // namespace fulmen::detail::graph
