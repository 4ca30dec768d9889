#pragma once

#include <string>
#include <string_view>

#include <fulmen/formats/csv/table.hpp>

#include "fuzz/target.hpp"

namespace fuzz {

/// The input is a CSV file, all of whose columns are asked for. Its size chooses the options.
inline Outcome table(std::string_view input) try {
  fulmen::ReadCsvOptions options;
  if (input.size() % 4 == 3) options = {.missing = 0, .skip_blank_rows = false, .thousands = ' '};
  if (input.size() % 8 == 2) options = {.delimiter = ' ', .encoding = "windows-1252", .missing = 0};
  const fulmen::Table read = fulmen::read_csv(MemoryFile{input}.path(), options);
  require(read.rows() <= std::ssize(input), "each row has a byte");
  require(!read.tensor(read.names(), at::kDouble).isnan().any().item<bool>(), "every cell is a number");
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

}  // namespace fuzz
