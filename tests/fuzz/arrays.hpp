#pragma once

#include <string_view>

#include <fulmen/formats/numpy/arrays.hpp>

#include "fuzz/target.hpp"

namespace fuzz {

/// The input is a `.npy` or a `.npz` file.
inline Outcome arrays(std::string_view input) try {
  const MemoryFile file{input};
  if (input.starts_with("PK")) {
    for (const auto& [name, array] : fulmen::read_npz(file.path()))
      require(array.is_contiguous(), "arrays are contiguous");
  } else {
    require(input.size() - fulmen::read_npy(file.path()).nbytes() <= 10'012, "all but the header is the array");
  }
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

}  // namespace fuzz
