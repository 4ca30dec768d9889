#include <fulmen/loops/reporting.hpp>

namespace fulmen::detail {

LoggedValues logged_by_all_ranks(Logbook& logbook, const Ranks& ranks) {
  if (ranks.world_size() == 1) return logbook.current();
  return LoggedValues::merge(ranks.all_gather(logbook.current().state()), ranks.global_rank());
}

}  // namespace fulmen::detail
