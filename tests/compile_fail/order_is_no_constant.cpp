// expect-error: fulmen: a callback's order must be known at compile time
#include "support/mistakes.hpp"

struct Callback {
#ifdef CORRECTED
  static constexpr auto order = fulmen::CallbackOrder::checkpoint;
#else
  fulmen::CallbackOrder order = fulmen::CallbackOrder::checkpoint;
#endif
  void on_fit_start() {}
};

void use(support::Complete& model) {
  auto trainer = fulmen::Trainer<>{}.with(Callback{});
  const auto run = trainer.start(model);
}
