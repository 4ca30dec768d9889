#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>

#include <fulmen/loggers/csv/csv_writer.hpp>

#include "fuzz/target.hpp"
#include "support/files.hpp"
#include "support/temp_dir.hpp"

namespace fuzz {

/// The input is a `metrics.csv` that a fit continues.
inline Outcome csv(std::string_view input) {
  using support::read_bytes;
  const support::TempDir folder;
  const std::filesystem::path log = folder / "metrics.csv";
  const std::filesystem::path copy = folder / "metrics.csv.1";
  const auto digits_in = [](std::string_view text) {
    return std::ranges::count_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  };
  support::write_bytes(log, std::string{input});
  try {
    const fulmen::detail::CsvWriter writer{log};
  } catch (const fulmen::IoError& error) {
    require_explained(error);
    require(read_bytes(log) == input && !exists(copy), "a refused file stays as it is");
    return Outcome::refused;
  }
  const std::string continued = read_bytes(log);
  require(exists(copy) ? read_bytes(copy) == input : digits_in(continued) == digits_in(input), "no number is lost");
  const fulmen::detail::CsvWriter again{log};
  require(read_bytes(log) == continued, "what was written reads back equal");
  return Outcome::accepted;
}

}  // namespace fuzz
