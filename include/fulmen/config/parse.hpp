#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include <fulmen/base/errors.hpp>
#include <fulmen/config/settings.hpp>

namespace fulmen {
namespace detail::config {

/// Gives the settings what the program's arguments say. `result` gives the config that `--print-config` prints.
void apply_arguments(std::span<const char* const> words, const Settings& settings,
                     const std::function<State()>& result);

/// A config as YAML, laid out as a person would write it.
std::string config_text(const State& section, std::size_t indent = 0);

}  // namespace detail::config

/// A config as a dictionary without its secrets, for `save_hyperparameters`. To repeat the run, give its `hparams.yaml`
/// to `--config`.
template <detail::config::Section Config>
[[nodiscard]] State config_state(const Config& config) {
  State state = State::Dict{};
  detail::config::for_each_member(config, [&]<class T>(std::string_view name, const T& member) {
    if constexpr (detail::config::Section<T>) {
      state[name] = config_state(member);
    } else {
      state[name] = detail::config::recorded(detail::config::state_of(member));
    }
  });
  return state;
}

/// Fills a plain struct from YAML files and flags. Flags such as `--trainer.max_epochs 3` win over the files of
/// `--config`. Throws `MisconfigurationError` or `IoError`. `--help` and `--print-config` print, and end the program.
template <class Config>
[[nodiscard]] Config parse_config(int argc, const char* const* argv, Config config = {}) {
  static_assert(detail::config::Section<Config> && !std::is_empty_v<Config>,
                "fulmen: a config is a plain struct with public members, and no constructor or base class.");
  using namespace detail::config;
  Settings settings;
  list_settings(config, "", settings);
  apply_arguments({argv, static_cast<std::size_t>(argc)}, settings, [&] { return config_state(config); });
  return config;
}

}  // namespace fulmen
