#include <fulmen/run/optimizer_progress.hpp>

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

}  // namespace fulmen::detail
