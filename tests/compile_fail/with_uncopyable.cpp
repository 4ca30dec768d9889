// expect-error: fulmen: this callback cannot be copied.*std::move.*std::ref
#include "support/mistakes.hpp"

struct Logger {
  std::unique_ptr<int> file;
  void on_fit_end() {}
};

auto use(Logger& logger) {
#ifdef CORRECTED
  return fulmen::Trainer<>{}.with(std::move(logger));
#else
  return fulmen::Trainer<>{}.with(logger);
#endif
}
