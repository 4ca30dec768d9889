#include <cmath>

#include <fmt/ranges.h>

#include <fulmen/protocol/step_output.hpp>

namespace fulmen::detail {

double checked_weight(const ScalarValue& weight) {
  if (!is_single(weight)) misconfigured("[training_step] the weight must be a number or a tensor of one element.");
  const double value = weight.item();
  if (!std::isfinite(value) || value < 0) {
    misconfigured("[training_step] the weight must be finite and at least 0, got {}.", value);
  }
  return value;
}

void check_loss(const at::Tensor& loss) {
  if (loss.numel() != 1) {
    misconfigured(
        "[training_step] the loss must be a single value, got shape [{}]. Reduce it, with mean() for "
        "instance.",
        fmt::join(loss.sizes(), ", "));
  }
}

}  // namespace fulmen::detail
