#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include <fulmen/loggers/csv/csv_reader.hpp>

#include "support/files.hpp"

namespace support {

/// The cells of one column of a log that are not empty.
inline std::vector<std::string> column_of(const std::filesystem::path& folder, const std::string& name) {
  std::vector<std::string> cells;
  fulmen::detail::CsvReader reader{folder / "metrics.csv"};
  while (const auto row = reader.next()) {
    if (row->contains(name)) cells.push_back(row->at(name));
  }
  return cells;
}

/// The records of a fit's event files that hold this tag, without their times.
inline std::vector<std::string> events_with(const std::filesystem::path& folder, const std::string& tag) {
  std::vector<std::string> events;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with("events.")) continue;
    const std::string bytes = read_bytes(folder / name);
    for (std::uint64_t start = 0, size = 0; start < bytes.size(); start += size + 16) {
      std::memcpy(&size, bytes.substr(start, 8).data(), 8);
      const std::string event = bytes.substr(start + 12, size).substr(9);
      if (event.find(tag) != std::string::npos) events.push_back(event);
    }
  }
  return events;
}

}  // namespace support
