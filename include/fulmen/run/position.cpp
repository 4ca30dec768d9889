#include <fulmen/run/position.hpp>

namespace fulmen::detail {

State Position::state() const {
  return {{"next", static_cast<int>(next_)}, {"epoch", epoch_},
          {"global_step", global_step_},     {"batches", batches_},
          {"total_batches", total_batches_}, {"window_batches", window_batches_},
          {"exhausted", exhausted_}};
}

Position Position::resumed_from(const State& state) {
  Position position;
  position.next_ = static_cast<Next>(saved_count(state, "next", static_cast<int>(Next::count_epoch)));
  position.epoch_ = saved_count(state, "epoch");
  position.global_step_ = saved_count(state, "global_step");
  position.batches_ = saved_count(state, "batches");
  position.total_batches_ = saved_count(state, "total_batches");
  position.window_batches_ = saved_count(state, "window_batches");
  position.exhausted_ = state.at("exhausted").as<bool>();
  position.resumed_ = true;
  return position;
}

}  // namespace fulmen::detail
