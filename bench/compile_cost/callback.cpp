#include <fulmen/context.hpp>

struct StopWhenGood {
  void on_validation_end(fulmen::RunContext& run) const {
    if (run.metrics().at("val_acc") > 0.99) run.request_stop();
  }
};
