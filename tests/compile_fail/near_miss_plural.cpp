// expect-error: fulmen: on_train_epoch_ends is never called. Use on_train_epoch_end
#include <fulmen/protocol/call.hpp>

struct Mine {
#ifdef CORRECTED
  void on_train_epoch_end() {}
#else
  void on_train_epoch_ends() {}
#endif
};

static_assert(fulmen::detail::audit<Mine, fulmen::detail::role::callbacks>());
