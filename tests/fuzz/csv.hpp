#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

#include <fulmen/loggers/csv_writer.hpp>

#include "fuzz/target.hpp"
#include "support/temp_dir.hpp"

namespace fuzz {

/// The input is a `metrics.csv` that a fit continues.
inline Outcome csv(std::string_view input) {
  const support::TempDir folder;
  const std::filesystem::path log = folder / "metrics.csv";
  const std::filesystem::path copy = folder / "metrics.csv.1";
  const auto bytes_of = [](const std::filesystem::path& path) {
    std::ifstream file{path, std::ios::binary};
    return std::string{std::istreambuf_iterator<char>{file}, {}};
  };
  const auto digits_in = [](std::string_view text) {
    return std::ranges::count_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  };
  std::ofstream{log, std::ios::binary} << input;
  try {
    const fulmen::detail::CsvWriter writer{log};
  } catch (const fulmen::IoError& error) {
    require_explained(error);
    require(bytes_of(log) == input && !exists(copy), "a refused file stays as it is");
    return Outcome::refused;
  }
  const std::string continued = bytes_of(log);
  require(exists(copy) ? bytes_of(copy) == input : digits_in(continued) == digits_in(input), "no number is lost");
  const fulmen::detail::CsvWriter again{log};
  require(bytes_of(log) == continued, "what was written reads back equal");
  return Outcome::accepted;
}

}  // namespace fuzz
