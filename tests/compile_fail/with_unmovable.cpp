// expect-error: fulmen: this callback can be neither copied nor moved.*std::ref
#include "support/mistakes.hpp"

struct Logger {
  std::mutex mutex;
  void on_fit_end() {}
};

auto use(Logger& logger) {
#ifdef CORRECTED
  return fulmen::Trainer<>{}.with(std::ref(logger));
#else
  return fulmen::Trainer<>{}.with(std::move(logger));
#endif
}
