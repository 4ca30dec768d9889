#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <istream>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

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

/// The cells of a row that are not empty, by column.
using CsvRow = std::map<std::string, std::string>;

/// Reads a `metrics.csv` row by row. A file that is not there has none. It takes LF or CRLF and a byte order mark, and
/// skips blank rows.
class CsvReader {
 public:
  explicit CsvReader(std::filesystem::path path) : path_{std::move(path)}, input_{path_, std::ios::binary} {
    if (std::error_code error; !input_ && std::filesystem::exists(path_, error)) throw IoError{path_, "cannot be read"};
    header_ = read_header();
  }

  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  /// Whether the last line lacked its line break. It may end in the middle of a number, so it is left out.
  [[nodiscard]] bool was_torn() const { return was_torn_; }

  std::optional<CsvRow> next() {
    while (!at_end()) {
      auto [cells, end] = next_line();
      if (std::ranges::all_of(cells, [](const std::string& cell) { return cell.empty(); })) continue;
      was_torn_ = end == CsvLine::End::cut;
      if (was_torn_) break;
      if (cells.size() != header_.size()) {
        not_ours(fmt::format("row {} has {} cells and the header {}", line_, cells.size(), header_.size()));
      }
      CsvRow row;
      for (std::size_t i = 0; i < cells.size(); ++i) {
        if (!cells[i].empty()) row[header_[i]] = std::move(cells[i]);
      }
      if (!step_of(row)) not_ours(fmt::format("row {} has no step", line_));
      return row;
    }
    if (input_.bad()) throw IoError{path_, "cannot be read"};
    return std::nullopt;
  }

  static std::optional<std::int64_t> step_of(const CsvRow& row) {
    const auto cell = row.find("step");
    if (cell == row.end()) return std::nullopt;
    const std::string& text = cell->second;
    std::int64_t step = 0;
    return std::from_chars(text.data(), text.data() + text.size(), step).ec == std::errc{} ? std::optional{step}
                                                                                           : std::nullopt;
  }

 private:
  std::vector<std::string> read_header() {
    if (input_.peek() == 0xef) {  // a spreadsheet may have added a byte order mark
      std::string mark(3, '\0');
      if (!input_.read(mark.data(), 3) || mark != "\xef\xbb\xbf") {
        input_.clear();
        input_.seekg(0);
      }
    }
    if (at_end()) return {"step"};
    auto [header, end] = next_line();
    const std::set<std::string> names{header.begin(), header.end()};
    if (!names.contains("step")) not_ours("its first row, split at commas, has no column 'step'");
    if (names.size() < header.size()) not_ours("two of its columns have the same name");
    if (end == CsvLine::End::cut) not_ours("its header does not end in LF or CRLF");
    return std::move(header);
  }

  bool at_end() { return input_.peek() == std::istream::traits_type::eof(); }

  /// Rows hold numbers alone, so no torn write leaves a quote open.
  CsvLine next_line() {
    CsvLine line = read_csv_line(input_);
    ++line_;
    if (line.end == CsvLine::End::open_quote) not_ours(fmt::format("a quote in row {} is never closed", line_));
    return line;
  }

  [[noreturn]] void not_ours(std::string_view reason) const {
    throw IoError{path_,
                  fmt::format("cannot continue this log, as {}. Move it away or log to another version.", reason)};
  }

  std::filesystem::path path_;
  std::ifstream input_;
  std::vector<std::string> header_;
  std::int64_t line_ = 0;
  bool was_torn_ = false;
};

}  // namespace fulmen::detail
