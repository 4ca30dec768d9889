#include <fulmen/policies/compiled/step_tensors.hpp>

namespace fulmen::detail::compiled {

void StepTensors::add_given(const at::Tensor& tensor) { given_.push_back(&tensor); }

void StepTensors::add_once(at::Tensor& tensor) {
  if (std::ranges::find(results_, &tensor) == results_.end()) results_.push_back(&tensor);
}

void StepTensors::add_logs(DeferredLogs& logs) {
  logs.for_each_tensor([&](at::Tensor& tensor) { results_.push_back(&tensor); });
}

}  // namespace fulmen::detail::compiled
