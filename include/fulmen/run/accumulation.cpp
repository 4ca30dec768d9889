#include <fulmen/base/errors.hpp>
#include <fulmen/run/accumulation.hpp>

namespace fulmen {

AccumulationSchedule::AccumulationSchedule(const std::vector<Entry>& entries) {
  if (entries.empty()) detail::misconfigured("[AccumulationSchedule] is empty. Give it {{epoch, batches}} pairs.");
  for (const auto& [epoch, batches] : entries) {
    if (epoch < 0 || batches < 1) {
      detail::misconfigured("[AccumulationSchedule] needs an epoch of at least 0 and at least 1 batch, got {{{}, {}}}.",
                            epoch, batches);
    }
    if (!entries_.emplace(epoch, batches).second) {
      detail::misconfigured("[AccumulationSchedule] lists epoch {} twice. Remove one entry.", epoch);
    }
  }
  entries_.emplace(0, 1);
}

}  // namespace fulmen

namespace fulmen::detail {

State OptimizerProgress::state() const {
  return {{"divisor", window_.divisor},
          {"weight", window_.weight},
          {"updates", updates_},
          {"schedule_due", schedule_due_},
          {"seen_version", seen_version_}};
}

void OptimizerProgress::load(const State& state) {
  window_ = {state.at("divisor").as<double>(), state.at("weight").as<double>()};
  updates_ = saved_count(state, "updates");
  schedule_due_ = state.at("schedule_due").as<bool>();
  seen_version_ = state.at("seen_version").as<std::int64_t>();
}

State Accumulation::state() const {
  State::List list;
  for (const OptimizerProgress& optimizer : optimizers_) list.push_back(optimizer.state());
  return list;
}

void Accumulation::load(const State& state) {
  if (state.list().size() != optimizers_.size()) throw StateError{"its loop state does not fit its optimizers"};
  for (std::size_t i = 0; i < optimizers_.size(); ++i) optimizers_[i].load(state.list()[i]);
}

}  // namespace fulmen::detail
