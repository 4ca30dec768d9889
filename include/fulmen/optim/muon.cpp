#include <cmath>

#include <fulmen/base/checks.hpp>
#include <fulmen/optim/muon.hpp>

namespace fulmen::detail {

void MuonRule::validate(const Options& options) {
  const OptionChecks check{name};
  check.not_negative("eps", options.eps);
  check.not_negative("lr", options.lr);
  check.fraction("momentum", options.momentum);
  check.within("ns_steps", options.ns_steps, 0, 99);
  check.not_negative("weight_decay", options.weight_decay);
}

void MuonRule::check_parameter(const at::Tensor& parameter) {
  if (parameter.dim() == 2 && parameter.is_floating_point()) return;
  misconfigured("[Muon] takes only real matrices, got a {} tensor of shape {}. Give the others to AdamW.",
                c10::toString(parameter.scalar_type()), c10::str(parameter.sizes()));
}

void MuonRule::update_one(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient,
                          const OptimizerBuffers& buffers, UpdateCount /*count*/) {
  const at::Tensor& velocity = buffers[0].lerp_(gradient, 1 - options.momentum);
  const at::Tensor direction =
      orthogonalized(options.nesterov ? gradient.lerp(velocity, options.momentum) : velocity, options);
  parameter.mul_(1 - (options.lr * options.weight_decay)).add_(direction, -options.lr * scale(parameter, options));
}

at::Tensor MuonRule::orthogonalized(const at::Tensor& matrix, const Options& options) {
  const auto [linear, cubic, quintic] = options.ns_coefficients;
  const bool is_tall = matrix.size(0) > matrix.size(1);
  at::Tensor wide = (is_tall ? matrix.t() : matrix).to(at::kBFloat16);
  wide = wide.div(wide.norm().clamp_min(options.eps));
  for (std::int64_t step = 0; step < options.ns_steps; ++step) {
    const at::Tensor gram = wide.mm(wide.t());
    wide = wide.addmm(gram.addmm(gram, gram, cubic, quintic), wide, linear);
  }
  return is_tall ? wide.t() : wide;
}

double MuonRule::scale(const at::Tensor& matrix, const Options& options) {
  const auto rows = static_cast<double>(matrix.size(0));
  const auto columns = static_cast<double>(matrix.size(1));
  if (options.adjust_lr_fn == optim::MuonScaling::match_rms_adamw) return 0.2 * std::sqrt(std::max(rows, columns));
  return std::sqrt(std::max(options.adjust_lr_fn == optim::MuonScaling::original ? 1.0 : 0.0, rows / columns));
}

}  // namespace fulmen::detail
