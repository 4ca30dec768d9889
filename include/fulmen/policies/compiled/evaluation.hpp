#pragma once

#include <cstddef>

#include <fulmen/base/traits.hpp>
#include <fulmen/policies/compiled/report.hpp>
#include <fulmen/policies/compiled/step_tensors.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail::compiled {

/// Replays a run's validation, test and prediction steps. It has an engine of its own, since a hook may evaluate in the
/// middle of a training step.
class EvaluationReplay {
 public:
  EvaluationReplay(const graph::EngineOptions& options, Report& report) : engine_{options}, report_{report} {}

  auto validation_step(RunContext& run, auto& module, auto& batch, auto& next) {
    return step(run, module, batch, next);
  }
  auto test_step(RunContext& run, auto& module, auto& batch, auto& next) { return step(run, module, batch, next); }
  auto predict_step(RunContext& run, auto& module, auto& batch, auto& next) { return step(run, module, batch, next); }

 private:
  auto step(RunContext& run, auto& module, auto& batch, auto& next) {
    const auto code = [&] { return result_or_nothing([&] { return next(module, batch); }); };
    if (!engine_.wants(tensors_.given(batch), static_cast<std::size_t>(run.stage()))) {
      report_.add(engine_, graph::Execution::eager);
      return code();
    }
    DeferredLogs logs = run.defer_logs();
    auto output = engine_.follow(code);
    report_.add(engine_, engine_.evaluate(tensors_.results(output, &logs)));
    logs.release();
    return output;
  }

  graph::Engine engine_;
  Report& report_;
  StepTensors tensors_;
};

}  // namespace fulmen::detail::compiled
