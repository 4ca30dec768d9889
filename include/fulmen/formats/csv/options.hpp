#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>

namespace fulmen {

// [csv-options]
/// What `read_csv` cannot tell from a file. Rows count from 1, as in a spreadsheet.
struct ReadCsvOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<bool> comments{};            ///< Whether all rows that start with '#' or '%' are comments, or none.
  std::optional<char> decimal{};             ///< '.' or ','.
  std::optional<char> delimiter{};           ///< What separates cells. ',', ';', '|', a tab and spaces are recognized.
  std::string encoding{};                    ///< Such as "windows-1252". By default UTF-8. A byte order mark wins.
  std::optional<Count> first_row{};          ///< The first row of data, if others follow the header.
  std::optional<Count> header_row{};         ///< The row of names.
  std::optional<Count> last_row{};           ///< The last row of data, if others follow it.
  std::optional<double> missing{};           ///< Stands for empty cells and NaN, which are otherwise errors.
  std::vector<std::string> missing_texts{};  ///< More cells that `missing` stands for, such as "n/a".
  bool multiline_cells = false;              ///< Allows a quoted cell whose further lines look like rows.
  std::vector<std::string> names{};          ///< The columns' names, for a file that has no row of them.
  std::optional<bool> skip_blank_rows{};     ///< Off, they are empty cells. With one column it has no default.
  std::optional<char> thousands{};           ///< What groups digits: ',', '.', '\'' or ' '.
};
// [/csv-options]

}  // namespace fulmen
