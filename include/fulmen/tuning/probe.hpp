#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>

#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/trainer/trainer.hpp>

namespace fulmen::detail {

/// Calls `use(run)` for a run of at least `steps` updates, with the trainer's policies, accumulation and clipping but
/// none of its callbacks. Then it puts back the model's tensors and the random generators.
template <class A, class S, class P, class... Callbacks, class Model>
void with_probe(const Trainer<A, S, P, Callbacks...>& trainer, Model& model, std::int64_t steps, const auto& use) {
  const TrainerOptions& given = trainer.options();
  const auto& policies = trainer.accelerator();
  // The module's schedule is still built, perhaps from estimated_stepping_batches.
  Trainer<A, S, P> probe{{.accumulate_grad_batches = given.accumulate_grad_batches,
                          .gradient_clip_algorithm = given.gradient_clip_algorithm,
                          .gradient_clip_val = given.gradient_clip_val,
                          .max_steps = std::max<std::int64_t>(steps, given.max_steps.value_or(1'000'000))},
                         policies.policy(),
                         policies.strategy(),
                         policies.precision()};

  const RandomDetour detour{devices_of(policies), /*salt=*/0};
  const ModelSnapshot snapshot{module_in(model)};
  drop_gradients(module_in(model).parameters());
  std::exception_ptr error;
  try {
    auto run = probe.start(model);
    use(run);
  } catch (...) {
    error = std::current_exception();
  }
  snapshot.restore();
  if (error) std::rethrow_exception(error);
}

}  // namespace fulmen::detail
