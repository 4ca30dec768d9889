#include <cstdint>
#include <set>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/resume/random_streams.hpp>

namespace fulmen::detail {

RunDetour::RunDetour(RunState& state) : detour_{state.setup.placement.devices} {
  if (state.main_random.is_none()) noted_.emplace(state.main_random, detour_.main_stream());
}

SetupStream::SetupStream(RunState& state, bool taken) {
  if (!taken || state.setup_random.is_none() || !state.main_random.is_none()) return;
  state.main_random = random_state(state.setup.placement.devices);
  set_random_state(state.setup.placement.devices, state.setup_random);
  state_ = &state;
}

SetupStream::~SetupStream() {
  if (state_ == nullptr) return;
  state_->setup_random = random_state(state_->setup.placement.devices);
  set_random_state(state_->setup.placement.devices, std::exchange(state_->main_random, {}));
}

void begin_as_rank(RunState& state, const Ranks& ranks) {
  const State own{{"step", state.position.is_resumed() ? state.position.global_step() : -1},
                  {"random", digest_of_state(random_state({}).at("cpu").as<at::Tensor>())}};
  const State::List starting_points = ranks.all_gather(own);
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

void end_as_rank(RunState& state) {
  if (state.setup.placement.world_size == 1 || state.setup_random.is_none() || state.setup.options.lightning_compatible)
    return;
  set_random_state(state.setup.placement.devices, std::exchange(state.setup_random, {}));
  draw_seed();  // or the next run would repeat this one's numbers
}

}  // namespace fulmen::detail
