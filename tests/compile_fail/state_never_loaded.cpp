// expect-error: fulmen: this class has a state_dict but no load_state_dict
#include "support/mistakes.hpp"

struct Callback {
  fulmen::State state_dict() const { return 1; }
#ifdef CORRECTED
  void load_state_dict(const fulmen::State&) {}
#else
  void load_state(const fulmen::State&) {}
#endif
};

auto use() { return fulmen::Trainer<>{}.with(Callback{}); }
