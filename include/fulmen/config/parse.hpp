#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <type_traits>

#include <fulmen/base/errors.hpp>
#include <fulmen/config/command_line.hpp>
#include <fulmen/config/yaml_file.hpp>

namespace fulmen {

/// A config as a dictionary without its secrets, for `save_hyperparameters`. Given to `--config`, the `hparams.yaml` of
/// that repeats it.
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

/// Fills a plain struct from the YAML files of `--config`, then from flags such as `--trainer.max_epochs 3`. Throws
/// `MisconfigurationError` or `IoError`. `--help` and `--print-config` print, and end the program with status 0.
template <class Config>
[[nodiscard]] Config parse_config(int argc, const char* const* argv, Config config = {}) {
  static_assert(detail::config::Section<Config> && !std::is_empty_v<Config>,
                "fulmen: a config is a plain struct with public members, and no constructor or base class.");
  using namespace detail::config;
  Settings settings;
  list_settings(config, "", settings);
  for (const Setting& setting : settings) {
    if (setting.name == "config" || setting.name == "help" || setting.name == "print_config")
      detail::misconfigured("[parse_config] the flag for the member '{}' is taken. Rename it.", setting.name);
  }
  const std::span words{argv, static_cast<std::size_t>(argc)};
  const CommandLine line = read_command_line(words.subspan(words.empty() ? 0 : 1), settings);
  Assignments assignments{settings};
  for (const auto& file : line.files) YamlFile{file, settings, assignments}.apply();
  for (const auto& [setting, text] : line.flags) {
    assignments.forget(*setting);
    apply_flag(*setting, text);
  }
  assignments.finish();
  if (line.wants_help || line.wants_config) {
    fmt::print("{}", line.wants_help ? help_text(words.front(), settings) : config_text(config_state(config)));
    std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): a program's first call
  }
  return config;
}

}  // namespace fulmen
