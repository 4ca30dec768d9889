#pragma once

// Finds a file's delimiter and header in its first rows. A wrong guess gives names that nobody asks for, whose error
// tells which row was taken.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <fulmen/io/csv/number.hpp>
#include <fulmen/io/csv/rows.hpp>

namespace fulmen::detail {

struct CsvLayout {
  char delimiter = ',';
  std::int64_t header_row = 0;
  std::vector<std::string> names;  ///< Empty if no row has them.
};

/// The first rows of a file, as one delimiter parts them.
class CsvSample {
 public:
  CsvSample(std::string_view text, char delimiter, const ReadCsvOptions& options)
      : layout_{.delimiter = delimiter, .names{}} {
    constexpr std::size_t most_rows = 100;
    const auto keep = [&](std::int64_t number, Cells cells) {
      if (used_width(cells) == 0 || number < options.header_row.value_or(0) ||
          number > options.last_row.value_or(number))
        return;
      const auto is_number = [&](std::string_view cell) {
        return csv_number(cell, {}) || looks_numeric(cell) || cell == quoted_nothing ||
               std::ranges::count(options.missing_texts, cell) > 0;
      };
      rows_.push_back({number,
                       {cells.begin(), cells.end()},
                       std::ssize(cells) - std::ranges::count(cells, ""),
                       std::ranges::count_if(cells, is_number),
                       is_number(cells.front())});
    };
    try {
      CsvRows rows{text.substr(0, 4 * max_csv_row_bytes), delimiter};
      for (int block = 0; block < 1000 && rows_.size() < most_rows && rows.read(10, keep);) ++block;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): reading meets it again, if this is the one
    }
    if (const Row* header = find_header(options)) layout_ = {delimiter, header->number, header->cells};
    if (!options.names.empty()) layout_ = {delimiter, options.header_row.value_or(0), options.names};
  }

  [[nodiscard]] const CsvLayout& layout() const { return layout_; }

  /// Higher is better: several columns that most rows have, best of all without commas, which occur within cells too.
  /// Then the share of numbers in such rows.
  [[nodiscard]] std::tuple<int, double, std::size_t> score() const {
    const std::size_t width = used_width(layout_.names);
    double rows = 0;
    double fitting = 0;
    double numbers = 0;
    for (const Row& row : rows_) {
      if (row.number <= layout_.header_row) continue;
      ++rows;
      if (row.cells.size() < width || used_width(row.cells) > layout_.names.size() || width == 0) continue;
      ++fitting;
      numbers += static_cast<double>(row.numbers) / static_cast<double>(row.filled);
    }
    if (width < 2 || 2 * fitting < rows) return {width > 1 && fitting > 0 ? 1 : 0, numbers, width};
    return {layout_.delimiter != ',' && numbers > 0 ? 3 : 2, numbers, width};
  }

 private:
  struct Row {
    std::int64_t number;
    std::vector<std::string> cells;
    std::ptrdiff_t filled;
    std::ptrdiff_t numbers;
    bool starts_with_number;
  };

  /// The last of the fullest rows of text above the data. Lines such as "Rate,100" may stand above a wider one.
  [[nodiscard]] const Row* find_header(const ReadCsvOptions& options) const {
    if (rows_.empty()) return nullptr;
    if (options.header_row) return rows_.front().number == *options.header_row ? &rows_.front() : nullptr;
    const auto last_with_number =
        std::ranges::find_if(rows_.rbegin(), rows_.rend(), [](const Row& row) { return row.numbers > 0; });
    const Row* header = nullptr;
    bool has_data = false;
    for (const Row& row : rows_) {
      if (last_with_number != rows_.rend() && row.number > last_with_number->number) break;
      if (row.numbers > 0) {
        has_data = header != nullptr;
        if (has_data && used_width(header->cells) > 1 && (row.starts_with_number || row.numbers > 1)) break;
      } else if (has_data) {
        if (std::ranges::count(row.cells, header->cells.front()) > 0) break;  // a second table, with further columns
        if (used_width(row.cells) > used_width(header->cells)) header = &row;
        has_data = header != &row;
      } else if (header == nullptr || row.filled > header->filled ||
                 (row.filled == header->filled && last_with_number != rows_.rend())) {
        header = &row;
      }
    }
    return header;
  }

  std::vector<Row> rows_;
  CsvLayout layout_;
};

inline CsvLayout find_csv_layout(std::string_view text, const ReadCsvOptions& options) {
  std::vector<CsvSample> samples;
  for (const char delimiter : options.delimiter ? std::string{*options.delimiter} : ",;\t|")
    samples.emplace_back(text, delimiter, options);
  CsvLayout layout = std::ranges::max_element(samples, {}, &CsvSample::score)->layout();
  if (layout.names.empty()) {
    file_failure(
        "no row of names stands above its numbers. Give .header_row, or .names if it has none. It must be UTF-8 text");
  }
  return layout;
}

}  // namespace fulmen::detail
