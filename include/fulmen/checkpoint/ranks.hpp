#pragma once

#include <memory>

#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// A bound accelerator's ranks and collectives, for code that is compiled once. It refers to the accelerator.
class Ranks {
 public:
  template <class Bound>
  static Ranks of(Bound& accelerator) {
    Ranks ranks;
    ranks.global_rank_ = accelerator.global_rank();
    ranks.world_size_ = accelerator.world_size();
    ranks.accelerator_ = std::addressof(accelerator);
    ranks.broadcast_ = [](void* own, const State& state) { return static_cast<Bound*>(own)->broadcast(state); };
    ranks.all_gather_ = [](void* own, const State& state) { return static_cast<Bound*>(own)->all_gather(state); };
    return ranks;
  }

  [[nodiscard]] int global_rank() const { return global_rank_; }
  [[nodiscard]] int world_size() const { return world_size_; }
  /// Returns rank 0's state on every rank.
  [[nodiscard]] State broadcast(const State& state) const { return broadcast_(accelerator_, state); }
  [[nodiscard]] State::List all_gather(const State& state) const { return all_gather_(accelerator_, state); }

 private:
  Ranks() = default;

  int global_rank_ = 0;
  int world_size_ = 1;
  void* accelerator_ = nullptr;
  State (*broadcast_)(void*, const State&) = nullptr;
  State::List (*all_gather_)(void*, const State&) = nullptr;
};

}  // namespace fulmen::detail
