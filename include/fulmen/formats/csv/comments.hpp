#pragma once

#include <algorithm>
#include <string_view>

#include <fmt/format.h>

#include <fulmen/formats/csv/column.hpp>
#include <fulmen/formats/csv/rows.hpp>

namespace fulmen::detail {

/// A name without the '#' or '%' that NumPy, COMSOL and others put before a header.
inline std::string_view without_comment_mark(std::string_view cell) {
  return cell.substr(std::min(cell.find_first_not_of("#% \t"), cell.size()));
}

/// Whether a row starts as a comment does. A spreadsheet's #N/A and #DIV/0! are cells.
inline bool has_comment_mark(const TableRow& row, const ReadCsvOptions& options) {
  const std::string_view cell = row.cells.front();
  if ((!cell.starts_with('#') && !cell.starts_with('%')) || row.starts_quoted || is_gap(cell, options)) return false;
  const auto is_prose = [](char letter) { return letter == ' ' || (letter >= 'a' && letter <= 'z'); };
  const bool is_error_value = cell == "#NV" || (cell.find_first_of("!?/") != std::string_view::npos &&
                                                !is_digit(cell[1]) && std::ranges::none_of(cell, is_prose));
  return options.comments.value_or(!is_error_value);
}

/// Whether a row among the data is a comment. In a first column of labels, "#7" and "#ff0000" are labels.
inline bool is_comment(const TableRow& row, bool could_be_labelled_data, const ReadCsvOptions& options) {
  if (!has_comment_mark(row, options)) return false;
  if (options.comments || !could_be_labelled_data) return true;
  const std::string_view label = row.cells.front();
  if (label.size() > 1 && label[1] != ' ') return false;
  file_failure(
      fmt::format("row {} starts with '{:.60}', and could be a comment or data. Give .comments = true or false",
                  row.number, label));
}

}  // namespace fulmen::detail
