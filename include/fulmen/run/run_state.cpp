#include <utility>

#include <fulmen/run/run_state.hpp>

namespace fulmen::detail {

RunState::RunState(RunSetup given) : setup{std::move(given)} {}

RunState::~RunState() = default;

}  // namespace fulmen::detail
