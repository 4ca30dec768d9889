#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail::ipu {

at::Tensor device_format(const at::Tensor& input) {
  if (input.scalar_type() == at::kDouble || input.scalar_type() == at::kBFloat16) return input.to(at::kFloat);
  if (input.scalar_type() == at::kLong && !input.equal(input.clamp(INT32_MIN, INT32_MAX))) {
    misconfigured("[ipu] an int64 input holds a value that does not fit in an IPU's int32. Renumber it.");
  }
  return input;
}

Blueprint finished(Blueprint blueprint) {
  blueprint.buffers = distinct(std::move(blueprint.buffers));
  blueprint.parameters = distinct(std::move(blueprint.parameters));
  Options& options = blueprint.options = blueprint.options.clone();
  if (options.output_mode() == OutputMode::default_) {
    options.output_mode(blueprint.training ? OutputMode::final : OutputMode::all, options.output_return_period());
  }
  options.freeze();
  check_compilable(options, blueprint.training);
  return blueprint;
}

}  // namespace fulmen::detail::ipu
