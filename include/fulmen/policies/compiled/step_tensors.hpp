#pragma once

#include <algorithm>
#include <concepts>
#include <optional>
#include <span>
#include <vector>

#include <fulmen/protocol/step_output.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail::compiled {

/// Lists the tensors that go into a step and those that come out, for an engine. A list lasts until the next.
class StepTensors {
 public:
  std::span<const at::Tensor* const> given(const auto&... batches) {
    given_.clear();
    (for_each_tensor(batches, [&](const at::Tensor& tensor) { given_.push_back(&tensor); }), ...);
    return given_;
  }

  std::span<at::Tensor* const> results(auto& output, DeferredLogs* logs = nullptr) {
    results_.clear();
    add(output);
    if (logs != nullptr) logs->for_each_tensor([&](at::Tensor& tensor) { results_.push_back(&tensor); });
    return results_;
  }

 private:
  template <class Output>
  void add(Output& output) {
    if constexpr (Specializes<Output, std::optional>) {
      if (output) add(*output);
    } else {
      for_each_tensor(output, [&](at::Tensor& each) { add_once(each); });
      if (at::Tensor* loss = loss_of(output)) add_once(*loss);
      if constexpr (requires { ScalarValue{output.weight}; }) {
        for_each_tensor(output.weight, [&](at::Tensor& each) { add_once(each); });
        if constexpr (std::same_as<decltype(output.weight), ScalarValue>) {
          if (at::Tensor* tensor = output.weight.tensor(); tensor != nullptr && tensor->defined()) add_once(*tensor);
        }
      }
    }
  }

  void add_once(at::Tensor& tensor) {
    if (std::ranges::find(results_, &tensor) == results_.end()) results_.push_back(&tensor);
  }

  std::vector<const at::Tensor*> given_;
  std::vector<at::Tensor*> results_;
};

}  // namespace fulmen::detail::compiled
