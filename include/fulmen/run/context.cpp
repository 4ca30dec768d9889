#include <algorithm>
#include <iterator>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

std::int64_t RunContext::estimated_stepping_batches() {
  if (state_.training_data.measure != nullptr) state_.training_data.measure(*this);
  const std::int64_t epochs = options().max_epochs.value_or(unlimited);
  const std::int64_t batches = state_.training_data.batches.value_or(unlimited);
  if (batches != unlimited && epochs != unlimited) {
    return std::min<std::int64_t>(state_.accumulation.updates_in(epochs, batches),
                                  options().max_steps.value_or(unlimited));
  }
  if (options().max_steps) return *options().max_steps;
  detail::misconfigured(
      "[Trainer] estimated_stepping_batches needs max_steps, or else max_epochs and a known "
      "number of batches per epoch. Set max_steps, or limit_train_batches to a count.");
}

void RunContext::set_accumulation_schedule(AccumulationSchedule schedule) {
  if (options().accumulate_grad_batches != 1) {
    detail::misconfigured("[Trainer] accumulate_grad_batches = {} contradicts the AccumulationSchedule. Use one.",
                          options().accumulate_grad_batches);
  }
  state_.accumulation.set_schedule(std::move(schedule));
}

GradientWindow RunContext::gradient_window(std::int64_t optimizer_idx) const {
  const std::int64_t count = std::ssize(state_.accumulation.optimizers());
  if (optimizer_idx < 0 || optimizer_idx >= count) {
    detail::misconfigured("[gradient_window] optimizer_idx is {}, but the run has {} optimizer(s) at this point.",
                          optimizer_idx, count);
  }
  return state_.accumulation.optimizer(optimizer_idx).window();
}

RunContext::RunContext(detail::RunSetup&& setup) : state_{std::move(setup)} {}
RunContext::~RunContext() = default;

}  // namespace fulmen
