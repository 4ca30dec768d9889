#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/loops/reporting.hpp>
#include <fulmen/loops/update/schedules.hpp>
#include <fulmen/protocol/bound_accelerator.hpp>
#include <fulmen/resume/batch_start.hpp>
#include <fulmen/resume/random_streams.hpp>
#include <fulmen/resume/repeats.hpp>
#include <fulmen/resume/restoring.hpp>
#include <fulmen/run/options.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/trainer/checks.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>

// What happens before a run's first batch and after its last.

namespace fulmen::detail {

void move_module(torch::nn::Module& module, c10::Device device);

RunSetup setup_for(Stage entry_point, const TrainerOptions& options, RunOptions&& run_options, Placement placement);

/// What is settled when a trainer begins a run. Grouped names follow the first logger that has a preference.
template <class Trainer>
RunSetup setup_for(Stage entry_point, Trainer& trainer, RunOptions&& options) {
  auto& accelerator = trainer.accelerator();
  RunSetup setup =
      setup_for(entry_point, trainer.options(), std::move(options),
                {accelerator.device(), accelerator.global_rank(), accelerator.local_rank(), accelerator.world_size(),
                 precision_v<std::remove_cvref_t<decltype(accelerator.precision())>>, devices_of(accelerator),
                 stream_of(accelerator.policy())});
  setup.reports_between_steps = listens_between_steps<std::remove_cvref_t<decltype(trainer.callbacks())>>;
  bool found = false;
  for_each_callback<hooks::on_log_metrics>(trainer.callbacks(), [&](auto& logger) {
    if constexpr (requires { std::string{logger.group_separator}; }) {
      if (!std::exchange(found, true)) setup.group_separator = logger.group_separator;
    }
  });
  return setup;
}

void refuse_to_count_batches(RunContext& /*run*/);

template <class Parts>
void prepare_and_set_up(Parts& parts) {
  occupy_standard_descriptors();  // or a progress bar might write to a file that a hook opens
  require_exact_type(typeid(parts.module), typeid(typename Parts::ModuleType));
  parts.attached.attach(parts.module);
  if constexpr (std::is_base_of_v<DataModule, std::remove_reference_t<decltype(parts.data)>>) {
    parts.attached.attach(parts.data);
  }
  parts.state.training_data.set_batches(std::nullopt, refuse_to_count_batches);
  if constexpr (anyone_has_v<hooks::prepare_data, Parts>) {
    if (parts.run.local_rank() == 0) notify<hooks::prepare_data>(parts);
    parts.accelerator.barrier("prepare_data");
  }
  notify<hooks::setup>(parts, parts.run.entry_point());
  parts.attached.attach(parts.module);  // again, for the submodules that setup has made
}

template <class Parts>
void configure_optimizers(Parts& parts) {
  RunState& state = parts.state;
  if (Parts::capabilities.accumulates_gradients) state.accumulation.set_schedule({{0, 1}});

  parts.optimizers.emplace(InPlace{[&] { return call_on<hooks::configure_optimizers>(parts, parts.module); }});
  state.accumulation.set_optimizer_count(Parts::Optimizers::size);
  bool takes_closure = false;
  state.loss_watch.expects_overflows = policies_have_v<calls::unscale_gradients, Parts>;

  parts.optimizers.for_each_entry([&]<class Entry>(Entry& entry, std::int64_t) {
    drop_duplicate_parameters(unwrap_optimizer(entry));
    parts.configured.push_back(ConfiguredOptimizer::of(unwrap_optimizer(entry)));
    takes_closure |= parts.configured.back().takes_closure;
    if constexpr (Specializes<Entry, optim::Scheduled>) {
      visit_schedule(entry.schedule, [&]<class S>([[maybe_unused]] S& schedule) {
        if constexpr (std::derived_from<S, optim::ReduceLROnPlateau>) {
          if (parts.run.options().lightning_compatible) PlateauAccess::use_pytorch_threshold(schedule);
        }
      });
      entry.start();

      check_interval(entry, parts.state);
    }
  });
  check_training_options(state, Parts::capabilities, is_manual_v<typename Parts::ModuleType>, takes_closure);
}

/// Everything from the module's conversion to the first loop.
template <bool trains, class Parts>
void make_ready(Parts& parts) {
  const bool resumes = trains && parts.run.options().fast_dev_run == 0;  // a later step would be past its limits
  const auto prepare = [&](Loading* loading) {
    parts.policies.convert_module();  // before loading, so that weights arrive in their full precision
    move_module(parts.module, parts.run.device());
    parts.record.module_changes.begin(parts.module);
    if (trains && !parts.run.options().save_frozen_weights) parts.record.first_weights = fingerprints_of(parts.module);
    if (loading != nullptr) restore_model(parts, *loading);
    if constexpr (trains) configure_optimizers(parts);
    parts.policies.connect(parts.module, parts.optimizers);
    if constexpr (trains) {
      if (loading != nullptr && resumes) restore_training(describe(parts), *loading);
    }
  };
  if (const auto& path = parts.state.setup.checkpoint) {
    with_checkpoint(parts.module, path->shown(), resumes, /*whole=*/anyone_has_v<hooks::on_load_checkpoint, Parts>,
                    Parts::Policies::name_of_ranks(), [&](Loading& loading) { prepare(&loading); });
  } else {
    prepare(nullptr);
  }
  if (parts.run.world_size() > 1) begin_as_rank(parts.state, Ranks::of(parts.accelerator));
  const SetupStream setting_up{parts.state};
  parts.policies.pre_dispatch();
  if constexpr (trains) {
    notify_of_start<hooks::on_fit_start>(parts);
    notify_callbacks<hooks::on_fit_start, CallbackOrder::checkpoint>(parts);
  }
  parts.policies.dispatch();
}

/// Warns of an error that cannot be thrown, because another is on its way or the run is being destroyed.
void warn_of_lost_error(std::string_view hook, const std::exception_ptr& error) noexcept;

/// Tells everyone of the exception that is being handled. If one of them saves, the batch that failed is taken back.
template <class Parts>
void notify_of_exception(Parts& parts) noexcept {
  std::optional<ScopedValue<State>> saved_random;
  if constexpr (takes_batches_back_v<Parts>) {
    try {
      if (auto random = parts.batch_start.put_back(parts))
        saved_random.emplace(parts.state.main_random, *std::move(random));
    } catch (...) {
      warn_of_lost_error("load_state_dict", std::current_exception());
    }
  }
  warn_of_lost_error("on_exception", notify_regardless<hooks::on_exception>(parts, std::current_exception()));
}

/// Ends a run, whatever throws on the way. Returns the first exception of a `teardown` hook.
template <class Parts>
std::exception_ptr tear_down(Parts& parts) noexcept {
  std::optional<DeviceScope> scope;
  try {
    scope.emplace(parts.run.device(), parts.state.setup.placement.stream);
    report_between_steps(parts);
  } catch (...) {
    warn_of_lost_error("a logger", std::current_exception());
  }
  try {
    end_as_rank(parts.state);
    give_back_data_state(parts);
  } catch (...) {
    warn_of_lost_error("load_state_dict", std::current_exception());
  }
  std::exception_ptr error = notify_regardless<hooks::teardown>(parts, parts.run.entry_point());
  parts.policies.disconnect();
  parts.attached.detach();
  return error;
}

}  // namespace fulmen::detail
