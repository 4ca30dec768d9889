#pragma once

#include <cstdint>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/context.hpp>

// What a device that differentiates and updates by itself cannot honour.

namespace fulmen::detail::ipu {

/// Refuses any schedule but the constant `accumulation`.
inline void check_no_schedule(const RunContext& run, std::int64_t accumulation) {
  if (run.accumulation_schedule() == AccumulationSchedule{{0, accumulation}}) return;
  misconfigured(
      "[IpuStrategy] IPUs do not support an accumulation schedule. Set accumulate_grad_batches to an integer.");
}

template <class Hook, class Model>
void check_not_replaced() {
  if constexpr (is_overridden_v<Hook, Model>) {
    misconfigured(
        "[IpuStrategy] the module's {} would never be called: the device does that itself. Remove it, or use another "
        "accelerator.",
        Hook::label);
  }
}

template <class Party>
void check_needs_no_gradients() {
  using After = hooks::on_after_backward;
  using Before = hooks::on_before_optimizer_step;
  constexpr bool is_exempt = requires { requires !Party::needs_gradients; };
  if constexpr (!is_exempt && (is_overridden_v<After, Party> || is_overridden_v<Before, Party>)) {
    misconfigured(
        "[IpuStrategy] {}::{} would see no gradients: they never leave the device. Remove it or, if it uses none, "
        "declare `static constexpr bool needs_gradients = false`.",
        type_name<Party>(), is_overridden_v<After, Party> ? After::label : Before::label);
  }
}

/// `Parties` are the trainer's policies and callbacks.
template <template <class, class, class> class Run, template <class...> class Trainer, class... Parties, class Model,
          class Data>
void check_training(const Run<Trainer<Parties...>, Model, Data>& run) {
  check_no_schedule(run, run.options().accumulate_grad_batches);
  check_not_replaced<hooks::backward, Model>();
  check_not_replaced<hooks::optimizer_step, Model>();
  check_not_replaced<hooks::optimizer_zero_grad, Model>();
  check_needs_no_gradients<Model>();
  (check_needs_no_gradients<CallbackIn<Parties>>(), ...);
  if (run.options().track_grad_norm)
    misconfigured("[IpuStrategy] track_grad_norm would see no gradients: they never leave the device. Leave it unset.");
}

}  // namespace fulmen::detail::ipu
