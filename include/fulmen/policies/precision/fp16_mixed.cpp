#include <fulmen/policies/precision/fp16_mixed.hpp>

namespace fulmen {

Fp16Mixed::Fp16Mixed() : Fp16Mixed(Fp16MixedOptions{}) {}

Fp16Mixed::Fp16Mixed(const Fp16MixedOptions& options) : scaler_{options} {}

void Fp16Mixed::connect(const RunContext& run) {
  if (run.entry_point() == Stage::fit) scaler_.reset();
}

at::Tensor Fp16Mixed::pre_backward(const RunContext& /*run*/, const at::Tensor& loss) const {
  return scaler_.scaled(loss.to(c10::promoteTypes(loss.scalar_type(), at::kFloat)));
}

}  // namespace fulmen
