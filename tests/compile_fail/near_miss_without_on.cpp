// expect-error: fulmen: validation_start is never called. Use on_validation_start
#include <fulmen/protocol/call.hpp>

struct Mine {
#ifdef CORRECTED
  void on_validation_start(auto&) {}
#else
  void validation_start(auto&) {}
#endif
};

static_assert(fulmen::detail::audit<Mine, fulmen::detail::role::callbacks>());
