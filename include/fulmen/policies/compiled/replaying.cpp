#include <fulmen/base/checks.hpp>
#include <fulmen/policies/compiled/replaying.hpp>

namespace fulmen::detail::compiled {

Replay Replaying::connect(RunContext& run) {
  if (run.entry_point() == Stage::fit) training_ = {};
  evaluation_ = {};
  return {name_, options_, training_, evaluation_};
}

Replaying::Replaying(std::string_view name, const graph::EngineOptions& options) : name_{name}, options_{options} {
  OptionChecks{name}.at_least("max_recordings", options.max_recordings, 1);
}

}  // namespace fulmen::detail::compiled
