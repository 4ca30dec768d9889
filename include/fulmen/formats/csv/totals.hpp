#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <span>
#include <string_view>

#include <fulmen/formats/csv/column.hpp>

// A spreadsheet's last row often sums up the others, and must not be taken for data.

namespace fulmen::detail {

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

}  // namespace fulmen::detail
