#pragma once

// Finds a file's delimiter and header in its first rows. A wrong guess gives names that nobody asks for, or cells that
// are no numbers, so it ends in an error.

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
  CsvSample(std::string_view text, char delimiter, const CsvOptions& options)
      : layout_{.delimiter = delimiter, .names{}} {
    constexpr std::size_t most_rows = 100;
    const auto keep = [&](std::int64_t number, Cells cells) {
      if (used_width(cells) == 0 || number < options.header_row.value_or(0) ||
          number > options.last_row.value_or(number))
        return;
      const auto is_number = [&](std::string_view cell) { return csv_number(cell, {}) || csv_number(cell, options); };
      rows_.push_back({number,
                       {cells.begin(), cells.end()},
                       std::ssize(cells) - std::ranges::count(cells, ""),
                       std::ranges::count_if(cells, is_number)});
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

  /// Higher is better: several columns that most rows have, then the share of numbers in such rows.
  [[nodiscard]] std::tuple<bool, double, std::size_t> score() const {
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
    return {width > 1 && 2 * fitting >= rows, numbers, width};
  }

 private:
  struct Row {
    std::int64_t number;
    std::vector<std::string> cells;
    std::ptrdiff_t filled;
    std::ptrdiff_t numbers;
  };

  /// The fullest row of text above the data. Of equals it is the first, unless a blank row sets a later one apart.
  [[nodiscard]] const Row* find_header(const CsvOptions& options) const {
    if (rows_.empty()) return nullptr;
    if (options.header_row) return rows_.front().number == *options.header_row ? &rows_.front() : nullptr;
    const std::ptrdiff_t fullest = std::ranges::max(rows_, {}, &Row::filled).filled;
    const Row* header = nullptr;
    std::int64_t previous = 0;
    for (const Row& row : rows_) {
      if (row.numbers > 0 && header != nullptr && 2 * header->filled > fullest) break;
      const bool is_apart = row.number > std::exchange(previous, row.number) + 1;
      if (row.numbers == 0 && (header == nullptr || row.filled + (is_apart ? 1 : 0) > header->filled)) header = &row;
    }
    return header;
  }

  std::vector<Row> rows_;
  CsvLayout layout_;
};

inline CsvLayout find_csv_layout(std::string_view text, const CsvOptions& options) {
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
