#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/io/csv/number.hpp>
#include <fulmen/io/csv/rows.hpp>

namespace fulmen::detail {

/// A column's numbers, or why it has none. That matters only if somebody asks for it.
class CsvColumn {
 public:
  void add(std::int64_t row, std::string_view cell, const ReadCsvOptions& options) {
    if (!problem_.empty()) return;
    if (cell == quoted_nothing) cell = {};
    const auto number = csv_number(cell, options);
    if (options.missing && (cell.empty() || (number && std::isnan(number->value)) ||
                            std::ranges::find(options.missing_texts, cell) != options.missing_texts.end())) {
      values_.push_back(*options.missing);
    } else if (cell.empty()) {
      refuse(row, "the cell is empty. Fill it, or give .missing, a number for such cells");
    } else if (!number || std::isnan(number->value)) {
      refuse(row, no_number(cell, number.has_value()));
    } else {
      values_.push_back(number->value);
      if (number->decimal == 0) return;
      Use& use = number->decimal == '.' ? point_ : comma_;
      if (use.row == 0) use = {row, std::string{cell}};
      use.is_sure |= !number->may_be_whole;
    }
  }

  /// Whether it is all numbers, and in one of them the mark can only be the decimal one.
  [[nodiscard]] bool proves(char mark) const { return problem_.empty() && (mark == '.' ? point_ : comma_).is_sure; }

  /// Refuses numbers that could mean two things. `usual` is the file's decimal mark, or 0 if that is in doubt.
  void settle(char usual) {
    if (!problem_.empty()) return;
    if (point_.row != 0 && comma_.row != 0) {
      refuse(std::max(point_.row, comma_.row),
             fmt::format("the column has both '{}' and '{}'. Give .thousands if one of those marks groups digits",
                         point_.cell, comma_.cell));
    }
    const char mark = point_.row != 0 ? '.' : ',';
    if (const Use& use = mark == '.' ? point_ : comma_; use.row != 0 && !use.is_sure && mark != usual) {
      refuse(use.row,
             fmt::format("'{0}' could be a fraction or a whole number. Give .decimal = '{1}' or .thousands = '{1}'",
                         use.cell, mark));
    }
  }

  void refuse(std::int64_t row, std::string problem) {
    if (!problem_.empty()) return;
    problem_row_ = row;
    problem_ = std::move(problem);
    values_ = std::vector<double>{};
  }

  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] std::int64_t problem_row() const { return problem_row_; }

 private:
  /// The first number with a mark.
  struct Use {
    std::int64_t row = 0;
    std::string cell;
    bool is_sure = false;
  };

  [[nodiscard]] std::string no_number(std::string_view cell, bool is_nan) const {
    std::string_view fix = "If it marks a gap, give .missing and .missing_texts. If the data has ended, give .last_row";
    if (values_.empty())
      fix = "If the data starts further down, give .first_row. For a gap, give .missing and .missing_texts";
    if (looks_numeric(cell)) fix = "Say how its digits are written with .decimal and .thousands";
    if (is_nan) fix = "Give .missing, a number for such cells, which may be NAN";
    return fmt::format("'{:.60}' is no number. {}", cell, fix);
  }

  std::vector<double> values_;
  Use point_;
  Use comma_;
  std::string problem_;
  std::int64_t problem_row_ = 0;
};

}  // namespace fulmen::detail
