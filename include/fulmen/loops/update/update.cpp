#include <algorithm>

#include <fulmen/loops/update/update.hpp>

namespace fulmen::detail {

void warn_if_unreached(const std::vector<at::Tensor>& parameters, std::int64_t optimizer_idx) {
  const auto trainable = [](const at::Tensor& each) { return each.requires_grad(); };
  const auto reached = [](const at::Tensor& each) { return each.grad().defined(); };
  if (std::ranges::none_of(parameters, trainable) || std::ranges::any_of(parameters, reached)) return;
  warn(fmt::format(
      "the loss depends on none of the parameters of optimizer {}, so its first update changes nothing. Check that the "
      "layers in training_step come from register_module, and that the optimizer has their parameters.",
      optimizer_idx));
}

std::string norm_suffix(const RunContext& run, std::size_t optimizers, std::int64_t optimizer_idx) {
  return optimizers > 1 ? fmt::format("{}optimizer_idx_{}", run.group_separator(), optimizer_idx) : "";
}

void log_norm(RunContext& run, const std::string& name, const ScalarValue& norm) {
  run.log(name, norm, {.batch_size = 1, .on_epoch = true, .on_step = true});
}

void log_norms(RunContext& run, const GradientNorms& norms, const std::string& suffix) {
  for (std::int64_t i = 0; const std::string& name : norms.names) log_norm(run, name + suffix, norms.values[i++]);
}

}  // namespace fulmen::detail
