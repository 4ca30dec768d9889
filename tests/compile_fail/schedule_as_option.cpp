// expect-error: fulmen: .*Add a schedule with trainer.with
#include "support/mistakes.hpp"

auto use() {
  const fulmen::AccumulationSchedule schedule{{0, 2}};
#ifdef CORRECTED
  return fulmen::Trainer<>{}.with(schedule);
#else
  return fulmen::Trainer<>{{.accumulate_grad_batches = schedule}};
#endif
}
