#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <fmt/format.h>

#include <fulmen/formats/csv/sample.hpp>

// Tries each delimiter on a file's first rows, and takes the one that makes the best table of them.

namespace fulmen::detail {

/// How well a delimiter fits. Commas and spaces rank low, since they occur within cells too.
enum class DelimiterFit : std::uint8_t { none, no_rows, few_rows, spaces, most_rows, most_rows_without_commas };

struct CsvLayout {
  char delimiter = ',';
  bool merges_spaces = false;  ///< Several spaces are one delimiter.
  bool has_row_names = false;  ///< As R writes them: a first cell that has no name.
  std::int64_t header_row = 0;
  std::vector<std::string> names{};     ///< Empty if no row has them.
  std::vector<bool> is_numeric{};       ///< For each column, whether over a third of its first cells are numbers.
  std::ptrdiff_t numbers_in_a_row = 0;  ///< If the data is all numbers.
  std::tuple<DelimiterFit, double, std::size_t> score{};  ///< The fit, then the share of numbers, then the width.
};

/// The layout that one delimiter gives the start of a file.
inline CsvLayout layout_by(std::string_view start, char delimiter, const ReadCsvOptions& options) {
  const CsvSample sample{start, delimiter, options};
  CsvLayout layout{.delimiter = delimiter, .header_row = options.header_row.value_or(0), .names = options.names};
  const SampledRow* header = options.header_row ? sample.row(*options.header_row) : sample.header();
  if (header != nullptr && options.names.empty()) {
    layout.header_row = header->number;
    layout.names = header->cells;
  }

  std::vector<SampledRow> data = sample.rows();
  std::erase_if(data, [&](const SampledRow& row) { return row.number <= layout.header_row; });
  const auto is_named = [&](const SampledRow& row) {
    return row.starts_quoted && row.cells.size() == layout.names.size() + 1;
  };
  layout.has_row_names = header != nullptr && header->starts_quoted && std::ranges::all_of(data, is_named) &&
                         std::ranges::any_of(data, [&](const SampledRow& row) { return !row.fits(layout.names); });

  const std::size_t width = used_width(layout.names);
  std::vector<int> votes(layout.names.size());
  std::size_t fitting = 0;
  double numbers = 0;
  for (SampledRow& row : data) {
    if (layout.has_row_names) row.cells.erase(row.cells.begin());
    if (width == 0 || !row.fits(layout.names)) continue;
    ++fitting;
    double count = 0;
    for (std::size_t i = 0; i < width; ++i) {
      const std::string& cell = row.cells[i];
      const bool is_number = looks_like_value(cell);
      if (!is_gap(cell, options)) votes[i] += is_number ? 2 : -1;
      if (is_number) count += cell.ends_with(',') || cell.find(' ') != std::string::npos ? 0.5 : 1;  // or two cells
    }
    numbers += count / static_cast<double>(row.filled);
  }
  for (const int vote : votes) layout.is_numeric.push_back(vote > 0);

  using enum DelimiterFit;
  const SampledRow* usual = sample.usual_data();
  DelimiterFit fit = none;
  if (width > 1 && usual != nullptr && usual->cells.size() > 1) fit = no_rows;  // reading then tells what differs
  if (width > 1 && (fitting > 0 || data.empty())) fit = few_rows;
  if (fit == few_rows && 2 * fitting >= data.size()) {
    fit = numbers > 0 && delimiter != ',' ? most_rows_without_commas : most_rows;
    if (delimiter == ' ') fit = options.names.empty() ? spaces : most_rows;
    if (delimiter == ' ' && numbers == 0) fit = none;
  }
  if (usual != nullptr && usual->is_all_numbers()) layout.numbers_in_a_row = usual->numbers;
  layout.score = {fit, numbers, width};
  return layout;
}

inline CsvLayout find_csv_layout(std::string_view text, const ReadCsvOptions& options) {
  const std::string_view start = text.substr(0, 4 * max_csv_row_bytes);
  std::vector<CsvLayout> layouts;
  for (const char delimiter : options.delimiter ? std::string{*options.delimiter} : ",;\t| ") {
    if (delimiter == ' ' && (options.delimiter || options.thousands != ' '))
      layouts.emplace_back(layout_by(with_single_spaces(start), ' ', options)).merges_spaces = true;
    // Between single spaces a cell can be empty.
    if (delimiter != ' ' || (options.delimiter && options.missing))
      layouts.push_back(layout_by(start, delimiter, options));
  }
  CsvLayout layout = *std::ranges::max_element(layouts, {}, &CsvLayout::score);
  if (layout.names.empty())
    file_failure("no row of names stands above its numbers. Give .header_row, or .names if it has none");
  // Otherwise such a file would be one column, with one long name.
  if (const CsvLayout& spaced = layouts.back(); std::get<0>(layout.score) == DelimiterFit::none &&
                                                spaced.merges_spaces && spaced.numbers_in_a_row > 1 &&
                                                layout.names.size() == 1) {
    file_failure(
        fmt::format("spaces separate {} numbers in its rows, but no row has as many names. Give .names and "
                    ".header_row, or .thousands if the spaces group digits",
                    spaced.numbers_in_a_row));
  }
  if (!std::ranges::all_of(layout.names, is_utf8))
    file_failure(fmt::format("the names in row {} are not UTF-8 text. {}", layout.header_row, encoding_fix));
  return layout;
}

}  // namespace fulmen::detail
