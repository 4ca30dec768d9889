// expect-error: fulmen: hooks cannot be found in a final class
#include "support/mistakes.hpp"

struct Base {
  void on_fit_end() {}
};

#ifdef CORRECTED
struct Callback : Base {};
#else
struct Callback final : Base {};
#endif

auto use() { return fulmen::Trainer<>{}.with(Callback{}); }
