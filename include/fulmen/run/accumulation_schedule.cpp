#include <fulmen/base/errors.hpp>
#include <fulmen/run/accumulation_schedule.hpp>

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
