#pragma once

// Training draws from the program's stream of random numbers, unless a checkpoint gives it another, or several ranks
// each need their own. Then the program's stream goes on only in the hooks that set the run up.

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/holders.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// While it lives, random draws leave no trace in the run or its checkpoints.
class [[nodiscard]] RunDetour {
 public:
  explicit RunDetour(RunState& state) : detour_{state.setup.placement.devices} {
    if (state.main_random.is_none()) noted_.emplace(state.main_random, detour_.main_stream());
  }

 private:
  RandomDetour detour_;
  std::optional<ScopedValue<State>> noted_;
};

/// While it lives, draws come from the program's stream. So a hook that splits the data or sets a weight draws the same
/// numbers on every rank, and at every start.
class [[nodiscard]] SetupStream {
 public:
  explicit SetupStream(RunState& state, bool taken = true) {
    if (taken && !state.setup_random.is_none() && state.main_random.is_none()) enter(state);
  }

  SetupStream(const SetupStream&) = delete;
  SetupStream& operator=(const SetupStream&) = delete;

  ~SetupStream() {
    if (state_ != nullptr) leave();
  }

 private:
  FULMEN_DETAIL_PREBUILT void enter(RunState& state) {
    state.main_random = random_state(state.setup.placement.devices);
    set_random_state(state.setup.placement.devices, state.setup_random);
    state_ = &state;
  }

  FULMEN_DETAIL_PREBUILT void leave() {
    state_->setup_random = random_state(state_->setup.placement.devices);
    set_random_state(state_->setup.placement.devices, std::exchange(state_->main_random, {}));
  }

  RunState* state_ = nullptr;
};

/// What ranks compare when a run begins.
FULMEN_DETAIL_PREBUILT State starting_point(const RunState& state) {
  return {{"step", state.position.is_resumed() ? state.position.global_step() : -1},
          {"random", digest_of_state(random_state({}).at("cpu").as<at::Tensor>())}};
}

/// Gives each rank a stream of its own, if some would draw the same numbers.
FULMEN_DETAIL_PREBUILT void begin_as_rank(RunState& state, const std::vector<State>& starting_points) {
  std::set<std::int64_t> steps;
  std::set<std::uint64_t> streams;
  for (const State& point : starting_points) {
    steps.insert(point.at("step").as<std::int64_t>());
    streams.insert(point.at("random").as<std::uint64_t>());
  }
  if (steps.size() > 1)
    misconfigured(
        "[Trainer] the ranks do not resume from the same checkpoint. Keep it in a folder that all of them share.");
  if (streams.size() == starting_points.size() || state.setup.options.lightning_compatible) return;
  const Placement& placement = state.setup.placement;
  if (state.setup_random.is_none()) state.setup_random = random_state(placement.devices);
  const std::uint64_t seed = mix_seed(*streams.begin(), static_cast<std::uint64_t>(placement.global_rank));
  for_each_generator(placement.devices,
                     [&, place = std::uint64_t{0}](const auto& /*name*/, at::Generator& generator) mutable {
                       generator.set_current_seed(mix_seed(seed, place++));
                     });
}

/// After a run, ranks go on with the program's stream, so that they split and build alike again.
FULMEN_DETAIL_PREBUILT void end_as_rank(RunState& state) {
  if (state.setup.placement.world_size == 1 || state.setup_random.is_none() || state.setup.options.lightning_compatible)
    return;
  set_random_state(state.setup.placement.devices, std::exchange(state.setup_random, {}));
  draw_seed();  // or the next run would repeat this one's numbers
}

}  // namespace fulmen::detail
