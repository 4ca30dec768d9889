#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/config.hpp>
#include <fulmen/run/options.hpp>

#include "fuzz/target.hpp"

namespace fuzz {

struct Settings {
  std::vector<std::vector<int>> layers;
  float lr = 0.1F;
  std::vector<std::string> notes;
  std::optional<std::uint64_t> seed;
  fulmen::TrainerOptions trainer;
};

/// The input is a YAML file.
inline Outcome config(std::string_view input) {
  const auto printed = [](std::string_view text) {
    const MemoryFile file{text};
    const std::string path = file.path();
    const std::array words{"program", "--config", path.c_str()};
    return fulmen::detail::config::config_text(fulmen::config_state(fulmen::parse_config<Settings>(3, words.data())));
  };
  std::string first;
  try {
    first = printed(input);
  } catch (const fulmen::MisconfigurationError&) {
    return Outcome::refused;
  } catch (const fulmen::IoError& error) {
    require_explained(error);
    return Outcome::refused;
  }
  // A masked password must be given again, and YAML has no spelling for bytes that are not UTF-8.
  if (first.find("***") != std::string::npos || first.find("\\x") != std::string::npos) return Outcome::accepted;
  require(printed(first) == first, "a printed config reads as itself");
  return Outcome::accepted;
}

}  // namespace fuzz
