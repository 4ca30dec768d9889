// expect-error: fulmen: val_data_loader is never called. Use val_dataloader
#include <fulmen/protocol/call.hpp>

struct Mine {
#ifdef CORRECTED
  int val_dataloader() { return 0; }
#else
  int val_data_loader() { return 0; }
#endif
};

static_assert(fulmen::detail::audit<Mine, fulmen::detail::role::data_modules>());
