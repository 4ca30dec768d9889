#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/compute/cast.h>
#include <arrow/util/bit_util.h>
#include <fmt/format.h>

#include <fulmen/formats/csv/number.hpp>
#include <fulmen/formats/csv/rows.hpp>
#include <fulmen/formats/utf8.hpp>

namespace fulmen::detail {

inline constexpr std::string_view encoding_fix = R"(Give .encoding, such as "windows-1252" or "UTF-16LE")";

/// Whether `.missing` stands for this cell.
inline bool is_gap(std::string_view cell, const ReadCsvOptions& options) {
  return cell.empty() || cell == quoted_nothing || std::ranges::count(options.missing_texts, cell) > 0;
}

/// A column's numbers, or why it has none. The problem is reported only if the user asks for the column.
class CsvColumn {
 public:
  /// Keeps a cell for `convert`.
  void add(std::int64_t row, std::string_view cell, const ReadCsvOptions& options) {
    constexpr std::size_t longest = 1100;  // the smallest double, in full
    if (!problem_.empty()) return;
    if (is_gap(cell, options)) {
      ends_.push_back(ends_.back());
      return;
    }
    std::string copy;
    const auto number = cell.size() <= longest ? plain_number(cell, options, copy) : std::nullopt;
    if (!number) {
      refuse(row, no_number(cell, values_.empty() && ends_.size() == 1));
      return;
    }
    if (!type_) type_ = is_truth_value(cell) ? arrow::boolean() : arrow::float64();
    letters_ += number->text;
    ends_.push_back(static_cast<std::int32_t>(letters_.size()));
    if (number->decimal == 0) return;
    Use& use = number->decimal == '.' ? point_ : comma_;
    if (use.row == 0) use = {row, std::string{cell}};
    use.is_sure |= !number->may_be_whole;
  }

  /// Has Arrow read the cells that were added. `rows` tells where all of the column's cells are in the file.
  void convert(std::span<const std::int64_t> rows, const ReadCsvOptions& options) {
    const std::int64_t count = std::ssize(ends_) - 1;
    if (count == 0) return;
    std::vector<std::uint8_t> is_filled((count + 7) / 8);
    for (std::int64_t i = 0; i < count; ++i) arrow::bit_util::SetBitTo(is_filled.data(), i, ends_[i] < ends_[i + 1]);
    const arrow::StringArray cells(count, arrow::Buffer::Wrap(ends_), std::make_shared<arrow::Buffer>(letters_),
                                   arrow::Buffer::Wrap(is_filled));
    has_exponents_ =
        has_exponents_ || letters_.find('e') != std::string::npos || letters_.find('E') != std::string::npos;
    if (!append(cells, rows, options) || !problem_.empty()) values_ = std::vector<double>{};
    letters_.clear();
    ends_.resize(1);
  }

  /// Whether the column is all numbers, and one of them shows that `mark` is the decimal mark.
  [[nodiscard]] bool proves(char mark) const { return problem_.empty() && (mark == '.' ? point_ : comma_).is_sure; }

  /// Refuses numbers that could mean two things. `usual` is the file's decimal mark, or 0 if that is in doubt.
  void settle(char usual) {
    if (!problem_.empty()) return;
    if (point_.row != 0 && comma_.row != 0) {
      refuse(std::max(point_.row, comma_.row),
             fmt::format("the column has both '{}' and '{}'. Give .thousands if one of those marks groups digits",
                         point_.cell, comma_.cell));
      return;
    }
    const char mark = point_.row != 0 ? '.' : ',';
    if (const Use& use = mark == '.' ? point_ : comma_; use.row != 0 && !use.is_sure && mark != usual) {
      refuse(use.row,
             fmt::format("'{0}' could be a fraction or a whole number. Give .decimal = '{1}' or .thousands = '{1}'",
                         use.cell, mark));
    }
  }

  /// The problem in the earliest row is kept.
  void refuse(std::int64_t row, std::string problem) {
    if (!problem_.empty() && problem_row_ <= row) return;
    problem_row_ = row;
    problem_ = std::move(problem);
  }

  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  [[nodiscard]] bool has_exponents() const { return has_exponents_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] std::int64_t problem_row() const { return problem_row_; }

 private:
  /// The first cell with a certain decimal mark, and whether any cell shows that the mark does not group digits.
  struct Use {
    std::int64_t row = 0;
    std::string cell;
    bool is_sure = false;
  };

  /// False at the first cell that is refused. Arrow does not say which one it cannot read, so halving finds that.
  bool append(const arrow::StringArray& cells, std::span<const std::int64_t> rows, const ReadCsvOptions& options) {
    const auto stop = [&](std::string problem) {
      refuse(rows[values_.size()], std::move(problem));
      return false;
    };
    auto read = arrow::compute::Cast(cells, type_ ? type_ : arrow::float64());
    if (read.ok() && type_ == arrow::boolean()) read = arrow::compute::Cast(**read, arrow::float64());
    if (!read.ok()) {
      if (!read.status().IsInvalid()) require_ok(read.status());
      if (cells.length() == 1) return stop(no_number(cells.GetView(0), values_.empty()));
      const std::int64_t half = cells.length() / 2;
      return append(arrow::StringArray{cells.data()->Slice(0, half)}, rows, options) &&
             append(arrow::StringArray{cells.data()->Slice(half, cells.length() - half)}, rows, options);
    }
    const arrow::DoubleArray numbers{(*read)->data()};
    for (std::int64_t i = 0; i < numbers.length(); ++i) {
      const double value = numbers.IsNull(i) ? NAN : numbers.Value(i);
      if (std::isinf(value) && std::ranges::any_of(cells.GetView(i), is_digit))
        return stop(fmt::format("'{:.60}' is too large for a double. Mend that cell", cells.GetView(i)));
      if (std::isnan(value) && !options.missing) {
        return stop(numbers.IsNull(i) ? "the cell is empty. Fill it, or give .missing, a number for such cells"
                                      : "NaN is no number. Give .missing, a number for such cells, which may be NAN");
      }
      values_.push_back(std::isnan(value) ? *options.missing : value);
    }
    return true;
  }

  static std::string no_number(std::string_view cell, bool is_first) {
    if (!is_utf8(cell)) return fmt::format("the cell is not UTF-8 text. {}", encoding_fix);
    std::string_view fix = "If it marks a gap, give .missing and .missing_texts. If the data has ended, give .last_row";
    if (is_first) fix = "If the data starts further down, give .first_row. For a gap, give .missing and .missing_texts";
    if (looks_numeric(cell)) fix = "Say how its digits are written with .decimal and .thousands";
    return fmt::format("'{:.60}' is no number. {}", cell, fix);
  }

  std::string letters_;                ///< Of the cells that wait for `convert`.
  std::vector<std::int32_t> ends_{0};  ///< Where each of those ends, after a first 0.
  std::shared_ptr<arrow::DataType> type_;
  std::vector<double> values_;
  bool has_exponents_ = false;
  Use point_;
  Use comma_;
  std::string problem_;
  std::int64_t problem_row_ = 0;
};

}  // namespace fulmen::detail
