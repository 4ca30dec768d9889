#pragma once

#include <algorithm>
#include <exception>
#include <utility>

#include <fulmen/core/holders.hpp>
#include <fulmen/loops/checks.hpp>
#include <fulmen/loops/evaluation.hpp>
#include <fulmen/loops/restoring.hpp>
#include <fulmen/loops/training.hpp>

// What happens before a run's first batch and after its last.

namespace fulmen::detail {

inline void move_module(torch::nn::Module& module, c10::Device device) {
  const auto is_there = [&](const at::Tensor& tensor) { return tensor.device() == device; };
  if (!std::ranges::all_of(module.parameters(), is_there) || !std::ranges::all_of(module.buffers(), is_there)) {
    module.to(device);
  }
}

/// Grouped names follow the first logger that has a preference.
template <class Run>
void adopt_group_separator(Run& run) {
  bool found = false;
  for_each_callback<hooks::on_log_metrics>(Inside::parts(run).callbacks, [&](auto& logger) {
    if constexpr (requires { std::string{logger.group_separator}; }) {
      if (!std::exchange(found, true)) state_of(run).group_separator = logger.group_separator;
    }
  });
}

template <class Run>
void prepare_and_set_up(Run& run) {
  auto& parts = Inside::parts(run);
  require_exact_type(run.module());
  parts.lender.lend(run.module());
  if constexpr (std::is_base_of_v<DataModule, std::remove_reference_t<decltype(parts.data)>>) {
    parts.lender.lend(parts.data);
  }
  adopt_group_separator(run);
  state_of(run).measure_train_data = [](RunContext&) {
    misconfigured(
        "[Trainer] estimated_stepping_batches is known only in a fit, after setup. Ask in configure_optimizers.");
  };
  if constexpr (anyone_has_v<hooks::prepare_data, Run>) {
    if (run.local_rank() == 0) notify<hooks::prepare_data>(run);
    run.accelerator().barrier("prepare_data");
  }
  notify<hooks::setup>(run, run.entry_point());
  parts.lender.lend(run.module());  // again, for the submodules that setup has made
}

template <class Run>
void configure_optimizers(Run& run) {
  RunState& state = state_of(run);
  auto& optimizers = run.optimizers();
  constexpr Capabilities capabilities = std::remove_reference_t<decltype(run.accelerator())>::capabilities;
  if (capabilities.accumulates_gradients) state.accumulation = {{0, 1}};

  Inside::parts(optimizers).emplace(InPlace{[&] { return call_on<hooks::configure_optimizers>(run, run.module()); }});
  state.optimizers.resize(Run::Optimizers::size);
  optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t optimizer_idx) {
    drop_duplicate_parameters(unwrap_optimizer(entry));
    if (needs_closure(unwrap_optimizer(entry))) state.closure_optimizers.push_back(optimizer_idx);
    if constexpr (Specializes<Entry, optim::Scheduled>) {
      entry.start();
      if (run.is_global_zero()) warn_if_sized_in_updates(entry, run.options());
    }
  });
  check_training_options(state, capabilities, is_manual_v<typename Run::ModuleType>, !state.closure_optimizers.empty());
}

/// Everything from the module's conversion to the first loop.
template <bool trains, class Run>
void make_ready(Run& run) {
  auto& accelerator = run.accelerator();
  const auto prepare = [&](State* checkpoint) {
    accelerator.convert_module();  // before loading, so that weights arrive in their full precision
    move_module(run.module(), run.device());
    if (checkpoint != nullptr) restore_model(run, *checkpoint);
    if constexpr (trains) configure_optimizers(run);
    accelerator.connect(run.module(), run.optimizers());
    if constexpr (trains) {
      if (checkpoint != nullptr) restore_training(run, *checkpoint);
    }
  };
  if (const auto& path = state_of(run).run_options.ckpt_path) {
    with_checkpoint(run.module(), *path, trains, [&](State& checkpoint) { prepare(&checkpoint); });
  } else {
    prepare(nullptr);
  }

  const State random = state_of(run).resumed ? random_state(run.device()) : State{};
  accelerator.pre_dispatch();
  if constexpr (trains) notify<hooks::on_fit_start>(run);
  accelerator.dispatch();
  set_random_state(run.device(), random);
}

/// An error that cannot be thrown, because another is on its way or the run is being destroyed.
inline void warn_of_lost_error(std::string_view hook, const std::exception_ptr& error) noexcept {
  if (!error) return;
  try {
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& known) {
      warn(fmt::format("{} threw: {}", hook, known.what()));
    } catch (...) {
      warn(fmt::format("{} threw something that is no std::exception", hook));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the sink threw too, and nobody is left to tell
  }
}

}  // namespace fulmen::detail
