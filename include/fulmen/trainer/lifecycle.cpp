#include <algorithm>

#include <fulmen/trainer/lifecycle.hpp>

namespace fulmen::detail {

void move_module(torch::nn::Module& module, c10::Device device) {
  const auto is_there = [&](const at::Tensor& tensor) { return tensor.device() == device; };
  if (!std::ranges::all_of(module.parameters(), is_there) || !std::ranges::all_of(module.buffers(), is_there)) {
    module.to(device);
  }
}

void warn_of_lost_error(std::string_view hook, const std::exception_ptr& error) noexcept {
  if (!error) return;
  try {
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& known) {
      warn(fmt::format("{} threw: {}", hook, known.what()));
    } catch (...) {
      warn(fmt::format("{} threw something that is no std::exception", hook));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the sink threw too, and nobody is left to tell
  }
}

RunSetup setup_for(Stage entry_point, const TrainerOptions& options, RunOptions&& run_options, Placement placement) {
  RunSetup setup{entry_point, effective_options(options), std::move(run_options), std::move(placement)};
  if (setup.run_options.ckpt_path) setup.checkpoint.emplace(*setup.run_options.ckpt_path);
  return setup;
}

void refuse_to_count_batches(RunContext& /*run*/) {
  misconfigured(
      "[Trainer] estimated_stepping_batches is known only in a fit, after setup. Ask in configure_optimizers.");
}

}  // namespace fulmen::detail
