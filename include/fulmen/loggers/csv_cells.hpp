#pragma once

#include <cstddef>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fulmen::detail {

/// `name` as a spreadsheet must see it to take it for text: what could start a formula gets an apostrophe in front.
inline std::string defused(std::string_view name) {
  const std::size_t first = name.find_first_not_of(' ');
  const bool risky =
      first != std::string_view::npos && std::string_view{"=+-@\t\r\n'"}.find(name[first]) != std::string_view::npos;
  return (risky ? "'" : "") + std::string{name};
}

/// One line of CSV, quoted as RFC 4180 asks. Semicolons and tabs are quoted too, since some spreadsheets split at them.
inline std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    if (cell.find_first_of(",\"\r\n;\t") == std::string::npos) {
      line += cell;
      continue;
    }
    line += '"';
    for (const char letter : cell) line.append(letter == '"' ? 2 : 1, letter);
    line += '"';
  }
  return line + '\n';
}

/// The cells of the next line, or nothing if no whole line is left. Takes LF and CRLF.
inline std::optional<std::vector<std::string>> read_csv_line(std::istream& input) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (char letter = 0; input.get(letter);) {
    if (letter == '"' && quoted && input.peek() == '"') {
      cells.back() += static_cast<char>(input.get());
    } else if (letter == '"') {
      quoted = !quoted;
    } else if (!quoted && letter == '\n') {
      return cells;
    } else if (!quoted && letter == ',') {
      cells.emplace_back();
    } else if (quoted || letter != '\r') {
      cells.back() += letter;
    }
  }
  return std::nullopt;
}

}  // namespace fulmen::detail
