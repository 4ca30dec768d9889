#include <fulmen/run/accumulation.hpp>

namespace fulmen::detail {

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
