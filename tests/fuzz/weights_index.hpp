#pragma once

#include <string_view>

#include <fulmen/weights/weights_index.hpp>

#include "fuzz/target.hpp"

namespace fuzz {

/// The input is a `*.index.json`.
inline Outcome weights_index(std::string_view input) try {
  for (const auto& [file, names] : fulmen::detail::read_weights_index(MemoryFile{input}.path())) {
    require(("/folder" / file).lexically_normal().native().starts_with("/folder/"), "each file is within the folder");
    require(!names.empty(), "each file has a weight");
  }
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

}  // namespace fuzz
