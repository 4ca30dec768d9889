#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/io/csv/column.hpp>
#include <fulmen/io/csv/layout.hpp>

namespace fulmen::detail {

/// All columns of a CSV file, as numbers where they are.
class CsvContents {
 public:
  /// `text` ends with a line break.
  CsvContents(std::string_view text, const ReadCsvOptions& options) : layout_{find_csv_layout(text, options)} {
    constexpr std::size_t cells_at_once = 1 << 15;
    columns_.resize(layout_.names.size());
    const std::int64_t first = std::max<std::int64_t>(layout_.header_row + 1, options.first_row.value_or(1));
    const std::int64_t last = options.last_row.value_or(unlimited);
    // A blank line is one byte, but as many cells as its neighbours have.
    auto cells_left = std::ssize(text) + max_blank_cells;
    std::int64_t latest = 0;
    const auto take = [&](std::int64_t row, Cells cells) {
      latest = row;
      cells_left -=
          options.skip_blank_rows == false ? std::max(std::ssize(cells), std::ssize(columns_)) : std::ssize(cells);
      if (cells_left < 0)
        file_failure(fmt::format("its blank rows stand for over {} cells. Remove them", max_blank_cells));
      if (row >= first && row <= last && used_width(cells) > 0) add(row, cells, first, options);
    };
    const auto most = static_cast<std::int64_t>(std::clamp<std::size_t>(cells_at_once / columns_.size(), 1, 4096));
    CsvRows rows{text, layout_.delimiter};
    // A block goes by the width of its first row, so the rows above the data come singly.
    while (latest < last &&
           rows.read(static_cast<std::int32_t>(latest + 1 < first ? 1 : std::min(most, last - latest)), take)) {
    }
    if (total_row_ != 0 && total_row_ == rows_.back() && !options.last_row) {
      file_failure(
          fmt::format("row {0} seems to sum up the others. Give .last_row = {1} to leave it out, or {0} to keep it",
                      total_row_, total_row_ - 1));
    }
    const char usual = options.decimal.value_or(usual_decimal());
    for (CsvColumn& column : columns_) column.settle(usual);
  }

  [[nodiscard]] const CsvLayout& layout() const { return layout_; }
  [[nodiscard]] const CsvColumn& column(std::size_t index) const { return columns_[index]; }
  /// Where in the file each row of data is.
  [[nodiscard]] const std::vector<std::int64_t>& rows() const { return rows_; }

 private:
  static constexpr std::ptrdiff_t max_blank_cells = 10'000'000;

  void add(std::int64_t row, Cells cells, std::int64_t first, const ReadCsvOptions& options) {
    if (cells.size() < named_ || (cells.size() > columns_.size() && used_width(cells) > columns_.size())) {
      file_failure(
          fmt::format("row {} has {} cells, but there are {} names. Mend that row, or give .delimiter (it is {:?}), "
                      ".header_row (it "
                      "is {}), .first_row or .last_row",
                      row, cells.size(), columns_.size(), layout_.delimiter, layout_.header_row));
    }
    for (const std::string_view cell : cells) {
      if (options.multiline_cells || !swallows_rows(cell)) continue;
      file_failure(
          fmt::format("row {} opens a quote that takes in the rows below it. Remove the quote, or if that text is one "
                      "cell, give .multiline_cells = true",
                      row));
    }
    if (is_total(cells.front())) total_row_ = row;
    const std::int64_t due = rows_.empty() ? first : rows_.back() + 1;
    if (due < row && columns_.size() == 1 && !options.skip_blank_rows && layout_.header_row + std::ssize(rows_) > 0) {
      columns_.front().refuse(due, "it could be a blank row or an empty cell. Give .skip_blank_rows");
    }
    for (std::int64_t blank = due; blank < row && options.skip_blank_rows == false; ++blank) append(blank, {}, options);
    append(row, cells, options);
  }

  static bool is_total(std::string_view label) {
    constexpr std::array<std::string_view, 6> words{"total", "totals", "grand total", "sum", "mean", "average"};
    if (label.ends_with(':')) label.remove_suffix(1);
    const auto is_same = [](char letter, char lower) { return (letter | ' ') == lower; };
    return std::ranges::any_of(words, [&](std::string_view word) { return std::ranges::equal(label, word, is_same); });
  }

  /// Whether a further line of the cell looks like a row with a number.
  [[nodiscard]] bool swallows_rows(std::string_view cell) const {
    const auto* line = std::ranges::find_if(cell, [](char letter) { return letter == '\n' || letter == '\r'; });
    if (line == cell.end()) return false;
    cell.remove_prefix(static_cast<std::size_t>(line - cell.begin()));
    const std::string ends{'\n', '\r', layout_.delimiter};
    if (cell.find(layout_.delimiter) == std::string_view::npos) return false;
    for (std::size_t end = 0; end != std::string_view::npos;) {
      const std::size_t start = end + 1;
      end = cell.find_first_of(ends, start);
      if (looks_numeric(cell.substr(start, end - start))) return true;
    }
    return false;
  }

  void append(std::int64_t row, Cells cells, const ReadCsvOptions& options) {
    rows_.push_back(row);
    for (std::size_t i = 0; i < columns_.size(); ++i) columns_[i].add(row, i < cells.size() ? cells[i] : "", options);
  }

  /// Programs choose semicolons where the comma is taken. That alone would not make 1.234 a whole number.
  [[nodiscard]] char usual_decimal() const {
    const auto is_proved = [&](char mark) {
      return std::ranges::any_of(columns_, [&](const CsvColumn& column) { return column.proves(mark); });
    };
    if (is_proved('.')) return is_proved(',') ? '\0' : '.';
    if (is_proved(',') && layout_.delimiter == ',') return '\0';  // that column may hold lists
    return is_proved(',') || (layout_.delimiter == ';' && columns_.size() > 1) ? ',' : '.';
  }

  CsvLayout layout_;
  std::size_t named_ = used_width(layout_.names);
  std::vector<CsvColumn> columns_;
  std::vector<std::int64_t> rows_;
  std::int64_t total_row_ = 0;
};

}  // namespace fulmen::detail
