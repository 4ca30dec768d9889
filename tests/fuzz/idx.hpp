#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>

#include "fuzz/target.hpp"
#include "support/idx.hpp"

namespace fuzz {

/// The input is an IDX file, gzipped or not.
inline Outcome idx(std::string_view input) try {
  const auto [shape, values] = examples::read_idx(MemoryFile{input}.path());
  require(std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{}) == std::ssize(values),
          "the values fill the shape");
  if (!input.starts_with("\x1f\x8b")) {
    require(input.substr(4 + (4 * shape.size())) == std::string(values.begin(), values.end()),
            "the values are all that follows the header");
  }
  return Outcome::accepted;
} catch (const fulmen::IoError&) {
  return Outcome::refused;
}

}  // namespace fuzz
