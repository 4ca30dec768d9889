// expect-error: fulmen: with copies a trainer.*std::move.*std::ref
#include "support/mistakes.hpp"

struct Logger {
  std::unique_ptr<int> file;
  void on_fit_end() {}
};

auto use(fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp32, Logger>& trainer) {
#ifdef CORRECTED
  return std::move(trainer).with(fulmen::ProgressBar{});
#else
  return trainer.with(fulmen::ProgressBar{});
#endif
}
