#include <fulmen/loops/update/schedules.hpp>

namespace fulmen::detail {

bool schedule_is_due(RunState& state, const optim::ScheduledOptions& options, std::int64_t optimizer_idx) {
  if (options.interval != Interval::step) return (state.position.epoch() + 1) % options.frequency == 0;
  return state.accumulation.optimizer(optimizer_idx).take_schedule_turn(options.frequency, state.position.batches());
}

std::int64_t most_epochs(const RunState& state) {
  const TrainerOptions& options = state.setup.options;
  const std::int64_t updates =
      state.accumulation.updates_in(1, std::max<std::int64_t>(1, state.training_data.batches.value_or(1)));
  const std::int64_t by_steps = options.max_steps ? ((*options.max_steps - 1) / updates) + 1 : std::int64_t{unlimited};
  return std::min<std::int64_t>(options.max_epochs.value_or(unlimited), by_steps);
}

}  // namespace fulmen::detail
