// expect-error: fulmen: validationStep is never called. Use validation_step
#include <fulmen/protocol/call.hpp>

struct Mine {
#ifdef CORRECTED
  auto validation_step(auto& batch) { return batch.sum(); }
#else
  auto validationStep(auto& batch) { return batch.sum(); }
#endif
};

static_assert(fulmen::detail::audit<Mine, fulmen::detail::role::modules>());
