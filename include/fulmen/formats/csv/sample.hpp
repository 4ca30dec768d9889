#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/formats/csv/comments.hpp>
#include <fulmen/formats/csv/spaces.hpp>

// Finds a file's header in its first rows. A wrong guess gives names that nobody asks for, whose error tells which row
// was taken.

namespace fulmen::detail {

/// One of a file's first rows.
struct SampledRow {
  std::int64_t number = 0;
  std::vector<std::string> cells;
  std::ptrdiff_t filled = 0;
  std::ptrdiff_t numbers = 0;
  bool starts_with_number = false;
  bool starts_quoted = false;

  [[nodiscard]] bool is_all_numbers() const { return numbers > 0 && numbers == filled; }

  /// Whether it has a cell for each name. Empty cells at the end of either do not count.
  [[nodiscard]] bool fits(const std::vector<std::string>& names) const {
    return cells.size() >= used_width(names) && used_width(cells) <= names.size();
  }
};

/// The first rows of a file, as one delimiter separates their cells.
class CsvSample {
 public:
  CsvSample(std::string_view text, char delimiter, const ReadCsvOptions& options) : has_spaces_{delimiter == ' '} {
    constexpr std::size_t most_rows = 100;
    const auto keep = [&](const TableRow& row) {
      if (used_width(row.cells) == 0 || row.number < options.header_row.value_or(0) ||
          row.number > options.last_row.value_or(row.number))
        return;
      const bool is_marked = has_comment_mark(row, options);
      (is_marked ? marked_ : rows_).push_back(sampled(row, is_marked, options));
    };
    try {
      CsvRows rows{text, delimiter};
      for (int block = 0; block < 1000 && rows_.size() < most_rows && rows.read(10, keep);) ++block;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): with the right delimiter, reading reports it
    }
  }

  /// The rows that are neither blank nor start as comments do.
  [[nodiscard]] const std::vector<SampledRow>& rows() const { return rows_; }

  [[nodiscard]] const SampledRow* row(std::int64_t number) const {
    for (const auto* rows : {&rows_, &marked_}) {
      if (!rows->empty() && rows->front().number == number) return &rows->front();
    }
    return nullptr;
  }

  /// A row of text above the data, or else the last comment there with a name for each cell.
  [[nodiscard]] const SampledRow* header() const {
    const SampledRow* usual = usual_data();
    std::vector<const SampledRow*> candidates;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      // A title has many words, so with spaces only rows as wide as some data count. R leaves out one name.
      const SampledRow& row = rows_[i];
      const SampledRow& next = rows_[std::min(i + 1, rows_.size() - 1)];
      if (!has_spaces_ || usual == nullptr || row.is_all_numbers() || usual->fits(row.cells) ||
          (next.is_all_numbers() && next.fits(row.cells)) ||
          (row.starts_quoted && row.cells.size() + 1 == usual->cells.size()))
        candidates.push_back(&row);
    }
    const SampledRow* plain = fullest_text(candidates);
    const auto data =
        std::ranges::find_if(rows_, [&](const SampledRow& row) { return &row == usual || row.is_all_numbers(); });
    const SampledRow* comment = nullptr;
    for (const SampledRow& row : marked_) {
      if (row.numbers == 0 && (data == rows_.end() || (row.number < data->number && data->fits(row.cells))))
        comment = &row;
    }
    if (plain == nullptr || comment == nullptr) return plain != nullptr ? plain : comment;
    const bool follows_data = data != rows_.end() && data->is_all_numbers() && plain->number > data->number;
    return follows_data || comment->filled > plain->filled ? comment : plain;
  }

  /// The first row with numbers that is as wide as most of them.
  [[nodiscard]] const SampledRow* usual_data() const {
    std::map<std::size_t, std::pair<int, const SampledRow*>> by_width;
    std::pair<int, const SampledRow*> usual{0, nullptr};
    for (const SampledRow& row : rows_) {
      if (row.numbers == 0) continue;
      auto& alike = by_width.try_emplace(row.cells.size(), 0, &row).first->second;
      if (++alike.first >= usual.first) usual = alike;
    }
    return usual.second;
  }

 private:
  [[nodiscard]] SampledRow sampled(const TableRow& row, bool is_marked, const ReadCsvOptions& options) const {
    const auto is_number = [&](std::string_view cell) {
      return !cell.empty() && (looks_numeric(cell) || is_gap(cell, options));
    };
    std::vector<std::string> cells{row.cells.begin(), row.cells.end()};
    if (is_marked) {
      const std::string name{without_comment_mark(cells.front())};
      if (name.empty() && has_spaces_) {
        cells.erase(cells.begin());
      } else if (!name.empty() && std::ranges::count(cells, name) == 0) {
        cells.front() = name;
      }
    }
    const auto numbers = std::ranges::count_if(cells, is_number);
    if (has_spaces_ && numbers == 0) cells = names_among(cells);
    const auto filled = std::ssize(cells) - std::ranges::count(cells, "");
    return {row.number, std::move(cells), filled, numbers, is_number(row.cells.front()), row.starts_quoted};
  }

  /// The last of the fullest rows of text above the data. Lines such as "Rate,100" may stand above a wider one.
  static const SampledRow* fullest_text(const std::vector<const SampledRow*>& rows) {
    std::int64_t last_with_number = 0;
    for (const SampledRow* row : rows) last_with_number = row->numbers > 0 ? row->number : last_with_number;
    const SampledRow* header = nullptr;
    bool has_data = false;
    for (const SampledRow* row : rows) {
      if (last_with_number != 0 && row->number > last_with_number) break;
      if (row->numbers > 0) {
        has_data = header != nullptr;
        if (has_data && used_width(header->cells) > 1 && (row->starts_with_number || row->numbers > 1)) break;
      } else if (has_data) {
        if (std::ranges::count(row->cells, header->cells.front()) > 0) break;  // a second table, with further columns
        if (used_width(row->cells) > used_width(header->cells)) header = row;
        has_data = header != row;
      } else if (row->filled > (header != nullptr ? header->filled : 0) ||
                 (header != nullptr && row->filled == header->filled && last_with_number != 0)) {
        header = row;
      }
    }
    return header;
  }

  bool has_spaces_;
  std::vector<SampledRow> rows_;
  std::vector<SampledRow> marked_;
};

}  // namespace fulmen::detail
