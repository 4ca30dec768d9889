#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/formats/csv/column.hpp>
#include <fulmen/formats/csv/comments.hpp>
#include <fulmen/formats/csv/layout.hpp>

namespace fulmen::detail {

/// A spreadsheet's last row often sums up the others, and must not be taken for data.
inline bool is_label_of_totals(std::string_view label) {
  constexpr std::array<std::string_view, 6> words{"total", "totals", "grand total", "sum", "mean", "average"};
  if (label.ends_with(':')) label.remove_suffix(1);
  return std::ranges::any_of(words, [&](std::string_view word) { return is_word(label, word); });
}

/// Whether each column of numbers ends in the sum of its other values. 1, 2, 3 does so by chance, so one column
/// must have `least_terms` that are not 0.
inline bool end_in_sums(std::span<const CsvColumn> columns, int least_terms) {
  std::ptrdiff_t terms = 0;
  for (const CsvColumn& column : columns) {
    if (!column.problem().empty() || column.values().empty()) continue;
    const std::span above = std::span{column.values()}.first(column.values().size() - 1);
    const double last = column.values().back();
    if (!(std::abs(std::accumulate(above.begin(), above.end(), 0.0) - last) <= 1e-9 * std::abs(last))) return false;
    if (last != 0) terms = std::max(terms, std::ssize(above) - std::ranges::count(above, 0.0));
  }
  return terms >= least_terms;
}

/// All columns of a CSV file, as numbers where they are.
class CsvContents {
 public:
  /// `text` ends with a line break.
  CsvContents(std::string text, const ReadCsvOptions& options)
      : layout_{find_csv_layout(text, options)},
        columns_(layout_.names.size()),
        due_row_{std::max<std::int64_t>(layout_.header_row + 1, options.first_row.value_or(1))} {
    if (layout_.merges_spaces) text = with_single_spaces(text);
    read(text, options);
    convert(options);
    if (!options.last_row && ends_in_totals(options)) {
      file_failure(
          fmt::format("row {0} seems to sum up the others. Give .last_row = {1} to leave it out, or {0} to keep it",
                      rows_.back(), rows_.back() - 1));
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
  static constexpr std::size_t rows_at_once = 4096;

  void read(std::string_view text, const ReadCsvOptions& options) {
    constexpr std::size_t cells_at_once = 1 << 15;
    const std::int64_t first = due_row_;
    const std::int64_t last = options.last_row.value_or(unlimited);
    // A blank line is one byte, but as many cells as its neighbours have.
    auto cells_left = std::ssize(text) + max_blank_cells;
    std::int64_t latest = 0;
    const auto take = [&](const TableRow& row) {
      latest = row.number;
      cells_left -= std::max(std::ssize(row.cells), options.skip_blank_rows == false ? std::ssize(columns_) : 0);
      if (cells_left < 0)
        file_failure(fmt::format("its blank rows stand for over {} cells. Remove them", max_blank_cells));
      if (latest >= first && latest <= last && used_width(row.cells) > 0) add(row, options);
    };
    const auto most =
        static_cast<std::int64_t>(std::clamp<std::size_t>(cells_at_once / columns_.size(), 1, rows_at_once));
    CsvRows rows{text, layout_.delimiter};
    // A block goes by the width of its first row, so the rows above the data come singly.
    while (latest < last &&
           rows.read(static_cast<std::int32_t>(latest + 1 < first ? 1 : std::min(most, last - latest)), take)) {
    }
  }

  void add(const TableRow& row, const ReadCsvOptions& options) {
    const Cells cells = row.cells.subspan(layout_.has_row_names ? 1 : 0);
    const bool fits = cells.size() >= std::max<std::size_t>(named_, 1) &&
                      (cells.size() <= columns_.size() || used_width(cells) <= columns_.size());
    const bool is_skipped =
        has_comment_mark(row, options) &&
        is_comment(row, fits && !layout_.is_numeric.front() && std::ranges::any_of(cells.subspan(1), looks_like_value),
                   options);
    if (!fits && !is_skipped) {
      file_failure(
          fmt::format("row {} has {} cells, but there are {} names. Mend that row, or give .names, .delimiter (it is "
                      "{:?}), .header_row (it is {}), .first_row or .last_row",
                      row.number, cells.size(), columns_.size(), layout_.delimiter, layout_.header_row));
    }
    if (row.has_quotes && !options.multiline_cells &&
        std::ranges::any_of(row.cells, [&](auto cell) { return swallows_rows(cell); })) {
      file_failure(
          fmt::format("row {} opens a quote that takes in the rows below it. Remove the quote, or if that text is one "
                      "cell, give .multiline_cells = true",
                      row.number));
    }
    if (is_skipped) {
      comments_.push_back(row.number);
      return;
    }
    add_blank_rows(row.number, options);
    require_data(row.number, cells, options);
    last_label_ = row.cells.front().substr(0, 100);
    append(row.number, cells, options);
  }

  /// Deals with the blank rows between the last row of data and `row`.
  void add_blank_rows(std::int64_t row, const ReadCsvOptions& options) {
    for (; due_row_ < row; ++due_row_) {
      if (std::ranges::binary_search(comments_, due_row_)) continue;
      if (options.skip_blank_rows == false) append(due_row_, {}, options);
      if (columns_.size() == 1 && !options.skip_blank_rows && layout_.header_row + std::ssize(rows_) > 0)
        columns_.front().refuse(due_row_, "it could be a blank row or an empty cell. Give .skip_blank_rows");
    }
    ++due_row_;
  }

  /// Refuses a row of units or a note, whose empty cells `missing` would make into numbers.
  void require_data(std::int64_t row, Cells cells, const ReadCsvOptions& options) const {
    bool has_gap = false;
    for (std::size_t i = 0; i < named_; ++i) has_gap |= is_gap(cells[i], options) && layout_.is_numeric[i];
    if (!has_gap) return;
    std::string_view text;
    for (std::size_t i = 0; i < named_; ++i) {
      if (!layout_.is_numeric[i] || is_gap(cells[i], options)) continue;
      if (looks_like_value(cells[i])) return;
      text = cells[i];
    }
    if (text.empty()) return;
    file_failure(
        fmt::format("row {} has no number, and '{:.60}' where one belongs. If it holds units or a note, leave it out "
                    "with .first_row or .last_row. If that text marks a gap, give .missing and .missing_texts",
                    row, text));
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
    if (rows_.size() % rows_at_once == 0) convert(options);
  }

  void convert(const ReadCsvOptions& options) {
    for (CsvColumn& column : columns_) column.convert(rows_, options);
  }

  [[nodiscard]] bool ends_in_totals(const ReadCsvOptions& options) const {
    if (is_label_of_totals(last_label_)) return true;
    const bool stands_out = !layout_.has_row_names && layout_.is_numeric.front() && !is_gap(last_label_, options);
    return !looks_like_value(last_label_) &&
           end_in_sums(std::span{columns_}.subspan(layout_.has_row_names ? 0 : 1), stands_out ? 2 : 3);
  }

  /// The file's decimal mark, or 0 if that is in doubt. Semicolons between cells suggest a decimal comma, unless a
  /// column proves a point.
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
  std::vector<std::int64_t> comments_;
  std::int64_t due_row_;  ///< The row after the last one of data.
  std::string last_label_;
};

}  // namespace fulmen::detail
