#pragma once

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

#include <fulmen/base/os/failure.hpp>

namespace fulmen::detail {

inline constexpr std::size_t max_csv_row_bytes = 1 << 20;

/// Alone in its row, this is an empty cell and no blank row.
inline constexpr std::string_view quoted_nothing = R"("")";

using Cells = std::span<const std::string_view>;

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

  /// Calls `take(row, cells)` for the next rows, at most `most` of them, and returns whether it got any. Rows that are
  /// as wide as the first are fastest. `take` gets a blank line as no cells or as empty ones.
  bool read(std::int32_t most, const auto& take) {
    const std::int64_t before = row_;
    for (; most > 0 && (rest_.starts_with('\n') || rest_.starts_with('\r')); --most) {
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
      take(++row_, Cells{});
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

    const std::vector<std::string_view> cells = cells_of(parser);
    const auto width = static_cast<std::size_t>(parser.num_cols());
    for (Cells left = cells; !left.empty() || !others.empty();) {
      if (const auto other = others.extract(++row_)) {
        arrow::csv::BlockParser alone{options_, -1, row_, 1};
        require(alone.ParseFinal(other.mapped(), &size));
        take(row_, Cells{cells_of(alone)});
      } else {
        take(row_, left.first(width));
        left = left.subspan(width);
      }
    }
    return true;
  }

 private:
  static void require(const arrow::Status& status) {
    if (!status.ok()) file_failure(status.message());
  }

  static std::vector<std::string_view> cells_of(const arrow::csv::BlockParser& parser) {
    const auto width = static_cast<std::size_t>(parser.num_cols());
    std::vector<std::string_view> cells(width * static_cast<std::size_t>(parser.num_rows()));
    for (std::int32_t column = 0; column < parser.num_cols(); ++column) {
      std::size_t place = column;
      require(parser.VisitColumn(column, [&](const std::uint8_t* data, std::uint32_t size, bool quoted) {
        cells[place] = trimmed_cell({reinterpret_cast<const char*>(data), size});
        if (quoted && size == 0 && width == 1) cells[place] = quoted_nothing;
        place += width;
        return arrow::Status::OK();
      }));
    }
    return cells;
  }

  std::string_view rest_;
  arrow::csv::ParseOptions options_;
  std::int64_t row_ = 0;
};

}  // namespace fulmen::detail
