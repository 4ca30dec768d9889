#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/checkpoint_on_signal.hpp>

namespace fulmen {

CheckpointOnSignal::CheckpointOnSignal(CheckpointOnSignalOptions options) : options_{std::move(options)} {
  if (options_.signals.empty()) detail::misconfigured("[CheckpointOnSignal] signals is empty. Name one: {{SIGTERM}}.");
  for (const int signal : options_.signals) {
    if (detail::SignalWatch::can_watch(signal)) continue;
    detail::misconfigured("[CheckpointOnSignal] signals must be ones that can be caught, such as SIGTERM, got {}.",
                          signal);
  }
}

void CheckpointOnSignal::on_train_start(RunContext& run) { poll(run); }

void CheckpointOnSignal::on_train_batch_end(RunContext& run) { poll(run); }

void CheckpointOnSignal::on_validation_end(RunContext& run) { poll(run); }

void CheckpointOnSignal::on_train_epoch_end(RunContext& run) { poll(run); }

void CheckpointOnSignal::teardown(RunContext& run) {
  poll(run);
  watches_.clear();
  file_.end();
}

void CheckpointOnSignal::poll(RunContext& run) {
  for (const auto& watch : watches_) {
    if (!watch->arrived()) continue;
    received_ = watch->signal();
    run.request_stop(StopReason::signal);
  }
}

}  // namespace fulmen
