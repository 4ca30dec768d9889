#pragma once

#include <cstddef>
#include <cstdint>
#include <istream>
#include <string>
#include <string_view>
#include <utility>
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

struct CsvLine {
  /// What ended it: its line break, or the end of the input, outside or inside quotes.
  enum class End : std::uint8_t { line_break, cut, open_quote };

  std::vector<std::string> cells;
  End end;
};

/// Reads up to the next LF or CRLF outside quotes. Only a quote at the start of a cell opens them.
inline CsvLine read_csv_line(std::istream& input) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (char letter = 0; input.get(letter);) {
    if (letter == '"' && quoted && input.peek() == '"') {
      cells.back() += static_cast<char>(input.get());
    } else if (letter == '"' && (quoted || cells.back().empty())) {
      quoted = !quoted;
    } else if (!quoted && letter == '\n') {
      return {.cells = std::move(cells), .end = CsvLine::End::line_break};
    } else if (!quoted && letter == ',') {
      cells.emplace_back();
    } else if (quoted || letter != '\r') {
      cells.back() += letter;
    }
  }
  return {.cells = std::move(cells), .end = quoted ? CsvLine::End::open_quote : CsvLine::End::cut};
}

}  // namespace fulmen::detail
