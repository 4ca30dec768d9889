#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/resume/wind_down.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/state.hpp>

// The states of the module, the callbacks and the policies.

namespace fulmen::detail {

/// Its `state_key`, or else its type's name.
template <class Callback>
std::string key_of_callback([[maybe_unused]] Callback& callback) {
  if constexpr (requires { callback.state_key(); }) {
    return callback.state_key();
  } else {
    return bare_name(type_name<std::remove_const_t<Callback>>());
  }
}

template <class Result>
State as_state(Result result) {
  static_assert(std::is_convertible_v<Result, State>,
                "fulmen: state_dict must return a fulmen::State. If it is no hook, add `using not_hooks = "
                "fulmen::hook_list<fulmen::hooks::state_dict>;`.");
  return result;
}

template <Section section, class Parts, class Party>
State state_of(Parts& parts, Party& party) {
  if constexpr (section == Section::module) {
    return as_state(call_on<hooks::state_dict>(parts, party));
  } else {
    return as_state(call_on_observer<hooks::state_dict>(parts, section, party));
  }
}

/// A callback's or policy's `load_state_dict` takes the state alone, or after the run and the module.
template <Section section, class Parts, class Party>
void give_state(Parts& parts, Party& party, const State& state) {
  using Load = hooks::load_state_dict;
  as_hook<Load, Party>(parts, section, [&] {
    if constexpr (section != Section::module &&
                  Invocable<Load, Party, decltype(parts.run), typename Parts::ModuleType, const State>) {
      party.load_state_dict(parts.run, parts.module, state);
    } else {
      call_hook<Load>(party, state);
    }
  });
}

/// Calls `function(get, load)` for the module and each callback that has a state and one of these hooks. Loggers and
/// savers are left out, since their states tell of files.
template <class... Hooks, class Parts, class Function>
void for_each_state_touched_by(Parts& parts, [[maybe_unused]] Function function) {
  using Get = hooks::state_dict;
  if constexpr (module_has_v<Get, Parts> && (module_has_v<Hooks, Parts> || ...)) {
    function([&] { return state_of<Section::module>(parts, parts.module); },
             [&](const State& state) { give_state<Section::module>(parts, parts.module, state); });
  }
  for_each_callback<Get, CallbackOrder::ordinary, CallbackOrder::monitor>(
      parts.callbacks, [&]<class Callback>([[maybe_unused]] Callback& callback) {
        if constexpr (may_leave_trace<Callback, Hooks...> && !is_overridden_v<hooks::on_log_metrics, Callback>) {
          function([&] { return state_of<Section::callback>(parts, callback); },
                   [&](const State& state) { give_state<Section::callback>(parts, callback, state); });
        }
      });
}

/// Copies of the states that these hooks may change, so that their work can be undone.
template <class... Hooks>
class KeptStates {
 public:
  /// A state that has once been larger than `most_bytes` is left alone from then on.
  template <class Parts>
  void keep(Parts& parts, std::int64_t most_bytes = std::numeric_limits<std::int64_t>::max()) {
    std::size_t index = 0;
    for_each_state_touched_by<Hooks...>(parts, [&](const auto& get, const auto& /*load*/) {
      if (index == kept_.size()) kept_.emplace_back();
      Kept& kept = kept_[index++];
      kept.state.reset();
      try {
        const State state = kept.is_large ? State{} : get();
        kept.is_large = kept.is_large || tensor_bytes(state) > most_bytes;
        if (!kept.is_large)
          kept.state = transform_tensors(state, [](const at::Tensor& each) { return each.detach().clone(); });
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): one that has no state yet has none to lose
      }
    });
  }

  template <class Parts>
  void put_back(Parts& parts) const {
    std::size_t index = 0;
    for_each_state_touched_by<Hooks...>(parts, [&](const auto& get, const auto& load) {
      const std::optional<State>& state = kept_.at(index++).state;
      if (state && !differences(*state, get()).empty()) load(*state);
    });
  }

 private:
  struct Kept {
    std::optional<State> state;
    bool is_large = false;
  };

  std::vector<Kept> kept_;
};

}  // namespace fulmen::detail
