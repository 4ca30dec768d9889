#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/handover.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/resume/party_states.hpp>
#include <fulmen/resume/saved_run.hpp>

// Turns a run's types into a `SavedRun`. This is all that each trainer and module compile of saving and restoring.

namespace fulmen::detail {

template <class T>
inline constexpr bool has_state_v = is_overridden_v<hooks::state_dict, T> || is_overridden_v<hooks::load_state_dict, T>;

template <Section section, class Parts, class T>
void add_party(SavedRun& saved, Parts& parts, T& object, Party party) {
  party.parts = &parts;
  party.object = const_cast<std::remove_const_t<T>*>(std::addressof(object));
  if constexpr (is_overridden_v<hooks::state_dict, T>) {
    party.get = [](void* all, void* own) {
      return state_of<section>(*static_cast<Parts*>(all), *static_cast<T*>(own));
    };
  }
  if constexpr (is_overridden_v<hooks::load_state_dict, T>) {
    party.set = [](void* all, void* own, const State& state) {
      give_state<section>(*static_cast<Parts*>(all), *static_cast<T*>(own), state);
    };
  }
  saved.add(std::move(party));
}

template <class Parts>
void add_parties(SavedRun& saved, Parts& parts) {
  using Policies = typename Parts::Policies;
  using enum Party::Role;
  auto policies = parts.policies.observers();
  for_each_element(policies, [&]<class Holder>([[maybe_unused]] Holder& holder, [[maybe_unused]] std::size_t index) {
    if constexpr (has_state_v<CallbackIn<Holder>>) {
      with_callback(holder, [&](auto& own) {
        add_party<Section::accelerator>(
            saved, parts, own,
            {policy, Policies::key_of(index), Policies::name_of(index), Policies::is_stacked(index)});
      });
    }
  });
  if constexpr (has_state_v<decltype(parts.data)>)
    add_party<Section::module>(saved, parts, parts.data, {data_module, "data_module"});
  if constexpr (has_state_v<decltype(parts.module)>)
    add_party<Section::module>(saved, parts, parts.module, {module, "module"});
  for_each_element(parts.callbacks, [&]<class Holder>([[maybe_unused]] Holder& holder, std::size_t /*index*/) {
    using Callback = std::remove_const_t<CallbackIn<Holder>>;
    if constexpr (has_state_v<Callback>) {
      with_callback(holder, [&](auto& own) {
        add_party<Section::callback>(saved, parts, own,
                                     {.role = callback,
                                      .key = key_of_callback(own),
                                      .is_logger = is_overridden_v<hooks::on_log_metrics, Callback>,
                                      .is_saver = order_of<Callback>() == CallbackOrder::checkpoint});
      });
    }
  });
}

/// Goes on as if the groups had begun at these rates.
template <class Entry>
void set_initial_rates(Entry& entry, const std::vector<std::optional<double>>& rates) {
  if (std::ranges::none_of(rates, [](const std::optional<double>& rate) { return rate.has_value(); })) return;
  if constexpr (Specializes<Entry, optim::Scheduled>) {
    entry.rebase(rates);
  } else {
    for (std::size_t group = 0; group < rates.size(); ++group) {
      if (rates[group]) optim::set_learning_rate(unwrap_optimizer(entry), group, *rates[group]);
    }
  }
}

template <class Entry>
SavedOptimizer saved_optimizer_of(Entry& entry) {
  using O = OptimizerIn<Entry>;
  static constexpr auto optimizer = [](void* own) -> O& { return unwrap_optimizer(*static_cast<Entry*>(own)); };
  SavedOptimizer saved{
      .entry = std::addressof(entry),
      .streams = (KnownOptimizer<O> && !Specializes<O, optim::Handover>) || std::same_as<O, optim::Muon> ||
                 (TorchOptimizer<O> && !requires(O& own) { own.state_dict(); }),
      .groups = [](void* own) { return parameter_groups(optimizer(own)); },
      .get = [](void* own) { return optim::state_dict(optimizer(own)); },
      .set = [](void* own, const State& state) { optim::load_state_dict(optimizer(own), state); },
      .add_groups = [](void* own, const State& setup,
                       const torch::nn::Module& module) { add_saved_groups(optimizer(own), setup, module); },
      .get_schedule = nullptr,
      .set_rates =
          [](void* own, [[maybe_unused]] const State& schedule, const std::vector<std::optional<double>>& rates) {
            if constexpr (Specializes<Entry, optim::Scheduled>) static_cast<Entry*>(own)->load_state_dict(schedule);
            set_initial_rates(*static_cast<Entry*>(own), rates);
          }};
  if constexpr (Specializes<Entry, optim::Scheduled>)
    saved.get_schedule = [](void* own) { return static_cast<Entry*>(own)->state_dict(); };
  return saved;
}

template <class Parts>
bool expects_saves(const Parts& parts) {
  return AmongCallbacks<typename Parts::Callbacks>::one_writes_checkpoints || parts.run.has_own_loop();
}

/// The run as it is now. Optimizers and the policies' per-run states are in it once they exist.
template <class Parts>
SavedRun describe(Parts& parts) {
  using Model = typename Parts::ModuleType;
  SavedRun saved{parts.run, parts.state, parts.module, parts.record, parts.configured, Ranks::of(parts.accelerator)};
  if constexpr (std::is_base_of_v<Module, Model>) saved.with_hparams = &parts.module;
  add_parties(saved, parts);
  parts.optimizers.for_each_entry([&](auto& entry, std::int64_t /*index*/) { saved.add(saved_optimizer_of(entry)); });
  saved.strategy_name = Parts::Policies::name_of(2);
  saved.keeps_gradients = is_manual_v<Model> || module_has_v<hooks::optimizer_zero_grad, Parts>;
  saved.may_close_twice = !expects_saves(parts) && anyone_may_leave_trace<Parts, hooks::on_train_epoch_end>;
  saved.parts = &parts;
  if constexpr (module_has_v<hooks::training_epoch_end, Parts>) {
    saved.get_outputs = [](void* own) { return static_cast<Parts*>(own)->outputs.state(); };
    saved.set_outputs = [](void* own, const State& state) {
      static_cast<Parts*>(own)->outputs.load(state, static_cast<Parts*>(own)->run.device());
    };
  }
  if constexpr (Parts::capabilities.shards_state) {
    saved.keeps_state_of = [](void* own, const at::Tensor& parameter) {
      return static_cast<Parts*>(own)->policies.keeps_state_of(parameter);
    };
  }
  return saved;
}

}  // namespace fulmen::detail
