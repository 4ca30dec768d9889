#pragma once

#include <string_view>

#include <fulmen/policies/ipu/config/reader.hpp>
#include <fulmen/policies/ipu/options.hpp>

#include "fuzz/target.hpp"
#include "support/warnings.hpp"

namespace fuzz {

/// The input is a config file or, if it starts with a brace, the value of `POPTORCH_DEFAULT_OPTIONS`.
inline Outcome ipu_config(std::string_view input) {
  using fulmen::ipu::Options;
  const support::Warnings quiet;
  static const Options defaults;
  Options options = defaults;
  if (input.starts_with('{')) {
    try {
      fulmen::detail::ipu::apply_json(options, input);
    } catch (const fulmen::MisconfigurationError&) {
      return Outcome::refused;
    }
  } else {
    try {
      options.load(input);
    } catch (const fulmen::ipu::ConfigFileError&) {
      require(options == defaults, "a refused file changes nothing");
      return Outcome::refused;
    }
  }
  require(defaults.clone().load(options.to_config()) == options, "written options read back equal");
  return Outcome::accepted;
}

}  // namespace fuzz
