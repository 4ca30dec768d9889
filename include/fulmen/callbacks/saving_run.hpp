#pragma once

#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// What a saver needs of a run, without the run's type, so that the saver is compiled once. It refers to the run.
class SavingRun {
 public:
  template <class Run>
  static SavingRun of(Run& run) {
    return {run, Ranks::of(run.accelerator()), run.trainer().options().max_epochs.has_value(),
            [](RunContext& context) { return static_cast<Run&>(context).collect_checkpoint(); }};
  }

  RunContext& operator*() const { return context_; }
  RunContext* operator->() const { return &context_; }
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }
  /// Whether the user has set `max_epochs`.
  [[nodiscard]] bool limits_epochs() const { return limits_epochs_; }
  [[nodiscard]] State collect_checkpoint() const { return collect_(context_); }

 private:
  SavingRun(RunContext& context, Ranks ranks, bool limits_epochs, State (*collect)(RunContext&))
      : context_{context}, ranks_{ranks}, limits_epochs_{limits_epochs}, collect_{collect} {}

  RunContext& context_;
  Ranks ranks_;
  bool limits_epochs_;
  State (*collect_)(RunContext&);
};

}  // namespace fulmen::detail
