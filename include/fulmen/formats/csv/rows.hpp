#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/csv/options.h>
#include <arrow/csv/parser.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

inline constexpr std::size_t max_csv_row_bytes = 1 << 20;

/// Alone in its row, this is an empty cell and no blank row.
inline constexpr std::string_view quoted_nothing = R"("")";

using Cells = std::span<const std::string_view>;

/// One row of a file. A blank line has no cells, or empty ones.
struct TableRow {
  std::int64_t number = 0;
  Cells cells{};
  bool starts_quoted = false;
  bool has_quotes = false;
};

inline void require_ok(const arrow::Status& status) {
  if (!status.ok()) file_failure(status.message());
}

/// A cell without the spaces around it, and without the quotes that such spaces have hidden from the parser.
inline std::string_view trimmed_cell(std::string_view cell) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  for (std::size_t size = 0; size != cell.size();) {
    size = cell.size();
    if (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
    if (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
    if (cell.starts_with(no_break_space)) cell.remove_prefix(2);
    if (cell.ends_with(no_break_space)) cell.remove_suffix(2);
    if (cell.size() > 1 && cell.front() == '"' && cell.back() == '"') cell = cell.substr(1, cell.size() - 2);
  }
  return cell;
}

/// The cells up to the last that is not empty.
inline std::size_t used_width(const auto& cells) {
  std::size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

/// Cuts text into rows of trimmed cells, with Arrow's parser. The text ends with a line break.
class CsvRows {
 public:
  CsvRows(std::string_view text, char delimiter) : rest_{text} {
    options_.delimiter = delimiter;
    options_.ignore_empty_lines = false;  // they have numbers too
    options_.newlines_in_values = true;
  }

  /// Calls `take(row)` for the next rows, at most `most` of them, and returns whether it got any. Rows that are
  /// as wide as the first are fastest.
  bool read(std::int32_t most, const auto& take) {
    const std::int64_t before = row_;
    for (; most > 0 && (rest_.starts_with('\n') || rest_.starts_with('\r')); --most) {
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
      take(TableRow{++row_});
    }
    if (row_ > before || rest_.empty()) return row_ > before;
    std::map<std::int64_t, std::string> others;  // the parser leaves out those of another width
    arrow::csv::ParseOptions options = options_;
    options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
      others.emplace(row.number, row.text);
      return arrow::csv::InvalidRowResult::Skip;
    };
    arrow::csv::BlockParser parser{options, -1, row_ + 1, most};
    std::uint32_t size = 0;
    const bool parts_line_break = rest_.size() > max_csv_row_bytes && rest_[max_csv_row_bytes] == '\n';
    if (!parser.Parse(rest_.substr(0, max_csv_row_bytes + (parts_line_break ? 1 : 0)), &size).ok() || size == 0) {
      file_failure(fmt::format("row {} opens a quote that is not closed, or is longer than {} bytes. Mend that row",
                               row_ + 1, max_csv_row_bytes));
    }
    rest_.remove_prefix(size);

    const Block block{parser};
    for (std::size_t next = 0; next < block.first_quoted.size() || !others.empty();) {
      if (const auto other = others.extract(++row_)) {
        arrow::csv::BlockParser alone{options_, -1, row_, 1};
        require_ok(alone.ParseFinal(other.mapped(), &size));
        take(Block{alone}.row(0, row_));
      } else {
        take(block.row(next++, row_));
      }
    }
    return true;
  }

 private:
  /// A parser's cells, row by row.
  struct Block {
    explicit Block(const arrow::csv::BlockParser& parser)
        : width(parser.num_cols()), first_quoted(parser.num_rows(), width), cells(width * first_quoted.size()) {
      for (std::int32_t column = 0; column < parser.num_cols(); ++column) {
        std::size_t row = 0;
        require_ok(parser.VisitColumn(column, [&](const std::uint8_t* data, std::uint32_t size, bool quoted) {
          if (quoted) first_quoted[row] = std::min<std::size_t>(first_quoted[row], column);
          cells[(row++ * width) + column] = quoted && size == 0 && width == 1
                                                ? quoted_nothing
                                                : trimmed_cell({reinterpret_cast<const char*>(data), size});
          return arrow::Status::OK();
        }));
      }
    }

    [[nodiscard]] TableRow row(std::size_t index, std::int64_t number) const {
      return {number, Cells{cells}.subspan(index * width, width), first_quoted[index] == 0,
              first_quoted[index] < width};
    }

    std::size_t width;
    std::vector<std::size_t> first_quoted;  ///< For each row, a column or `width`.
    std::vector<std::string_view> cells;
  };

  std::string_view rest_;
  arrow::csv::ParseOptions options_;
  std::int64_t row_ = 0;
};

}  // namespace fulmen::detail
