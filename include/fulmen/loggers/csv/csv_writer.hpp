#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/loggers/csv/csv_reader.hpp>
#include <fulmen/loggers/csv_logger.hpp>

namespace fulmen::detail {

/// `name` as a spreadsheet must see it to take it for text: what could start a formula gets an apostrophe in front.
inline std::string defused(std::string_view name) {
  const std::size_t first = name.find_first_not_of(' ');
  const bool risky =
      first != std::string_view::npos && std::string_view{"=+-@\t\r\n'"}.find(name[first]) != std::string_view::npos;
  return (risky ? "'" : "") + std::string{name};
}

/// One line of CSV, quoted as RFC 4180 asks. Semicolons and tabs are quoted too, since some spreadsheets split at them.
inline std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    if (cell.find_first_of(",\"\r\n;\t") == std::string::npos) {
      line += cell;
      continue;
    }
    line += '"';
    for (const char letter : cell) line.append(letter == '"' ? 2 : 1, letter);
    line += '"';
  }
  return line + '\n';
}

/// Rows that wait until the log has been rewritten with their columns. They are in `metrics.csv.waiting` too, so
/// that a kill loses none. That file has the log's size, which tells that the log has not taken them yet, and then a
/// line of names and a line of values for each row.
class CsvBacklog {
 public:
  explicit CsvBacklog(const std::filesystem::path& log) : log_{log}, path_{log.string() + ".waiting"} {
    std::ifstream input{path_, std::ios::binary};
    if (read_csv_line(input).cells != std::vector{size_of_log()}) return;
    for (;;) {
      const CsvLine names = read_csv_line(input);
      const CsvLine values = read_csv_line(input);
      CsvRow row;
      for (const auto& [name, value] : ranges::views::zip(names.cells, values.cells)) row[name] = value;
      if (values.end != CsvLine::End::line_break || !CsvReader::step_of(row)) return;
      rows_.push_back(std::move(row));
    }
  }

  [[nodiscard]] const std::vector<CsvRow>& rows() const { return rows_; }

  void add(CsvRow row) {
    std::vector<std::string> names;
    std::vector<std::string> values;
    for (const auto& [name, value] : row) {
      names.push_back(name);
      values.push_back(value);
    }
    if (!file_) file_.emplace(path_);
    file_->append((rows_.empty() ? csv_line({size_of_log()}) : "") + csv_line(names) + csv_line(values));
    rows_.push_back(std::move(row));
  }

  void clear() {
    rows_.clear();
    file_.reset();
    std::error_code absent;
    std::filesystem::remove(path_, absent);
  }

 private:
  [[nodiscard]] std::string size_of_log() const {
    std::error_code absent;
    return std::to_string(std::filesystem::file_size(log_, absent));
  }

  std::filesystem::path log_;
  std::filesystem::path path_;
  std::vector<CsvRow> rows_;
  std::optional<LogFile> file_;
};

/// Lightning's `metrics.csv`: a sorted header, a row per call, and empty cells for what a row lacks.
class CsvWriter {
 public:
  /// Continues the file if there is one. A fit that goes on from step `redo_from` is about to make again what followed
  /// `saved`, so that is taken out, and the file as it was stays beside it as `metrics.csv.1` or the next free number.
  explicit CsvWriter(std::filesystem::path path, std::optional<std::int64_t> redo_from = {},
                     const CsvProgress& saved = {})
      : path_{std::move(path)}, backlog_{path_}, own_columns_{saved.columns.value_or(std::set<std::string>{})} {
    rewrite([&](const CsvRow& row) {
      const bool is_early = !redo_from || CsvReader::step_of(row) < redo_from;
      if (redo_from && saved.columns && !is_own(row)) return is_early;
      if (rows_ >= saved.rows && (!is_early || (redo_from && saved.columns))) return false;
      count(row);
      return true;
    });
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] CsvProgress progress() const { return {rows_, own_columns_}; }

  /// Adds a row from pairs of name and value.
  void write(std::int64_t step, const auto& values) {
    CsvRow row;
    for (const auto& [name, value] : values) row[name == "step" ? "'step" : defused(name)] = fmt::format("{}", value);
    row["step"] = fmt::format("{}", step);
    add(row);
  }

  /// Writes the rows of the backlog into the log.
  void catch_up() {
    if (!backlog_.rows().empty()) rewrite(keep_all);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static bool keep_all(const CsvRow& /*row*/) { return true; }
  static bool is_value(const std::string& column) { return column != "step" && column != "epoch"; }

  [[nodiscard]] bool is_own(const CsvRow& row) const {
    const auto has_value = [](const auto& cell) { return is_value(cell.first); };
    const auto has_own_value = [&](const auto& cell) { return own_columns_.contains(cell.first); };
    return std::ranges::none_of(row, has_value) || std::ranges::any_of(row, has_own_value);
  }

  void count(const CsvRow& row) {
    ++rows_;
    for (const auto& cell : row) {
      if (is_value(cell.first)) own_columns_.insert(cell.first);
    }
  }

  void add(const CsvRow& row) {
    // Values in a column that this fit has not yet written are from after its checkpoint.
    const auto is_taken_up = [&](const auto& cell) {
      return is_value(cell.first) && row.contains(cell.first) && columns_.contains(cell.first) &&
             !own_columns_.contains(cell.first);
    };
    if (std::ranges::any_of(row, is_taken_up))
      rewrite([&](const CsvRow& old) { return std::ranges::none_of(old, is_taken_up); });

    const auto has_column = [this](const auto& cell) { return columns_.contains(cell.first); };
    if (file_ && backlog_.rows().empty() && std::ranges::all_of(row, has_column)) {
      file_->append(line_of(row, columns_));
    } else if (rewrites_ < free_rewrites || Clock::now() >= next_rewrite_) {
      rewrite(keep_all, &row);
    } else {
      backlog_.add(row);
    }
    count(row);
  }

  static std::string line_of(const CsvRow& row, const std::set<std::string>& columns) {
    std::vector<std::string> cells;
    cells.reserve(columns.size());
    auto cell = row.begin();
    for (const std::string& column : columns)
      cells.push_back(cell != row.end() && cell->first == column ? (cell++)->second : "");
    return csv_line(cells);
  }

  /// Copies the rows that `keeps` accepts, those that wait included, and then `last`, under a header for all of them.
  void rewrite(const std::function<bool(const CsvRow&)>& keeps, const CsvRow* last = nullptr) {
    const auto start = Clock::now();
    CsvReader old{path_};
    std::vector<CsvRow> added = backlog_.rows();
    if (last != nullptr) added.push_back(*last);
    std::set<std::string> columns{old.header().begin(), old.header().end()};
    for (const CsvRow& row : added) {
      for (const auto& cell : row) columns.insert(cell.first);
    }
    replace_file(path_, [&](AtomicFile& file) {
      std::string text = csv_line({columns.begin(), columns.end()});
      const auto copy = [&](const CsvRow& row) {
        if (!keeps(row)) return false;
        text += line_of(row, columns);
        if (text.size() > 65536) file.write(std::exchange(text, {}));
        return true;
      };
      bool has_all = true;
      while (const auto row = old.next()) has_all &= copy(*row);
      for (const CsvRow& row : added) copy(row);
      file.write(text);
      if (!has_all || old.was_torn()) keep_copy(path_, path_);
    });
    backlog_.clear();
    columns_ = std::move(columns);
    ++rewrites_;
    next_rewrite_ = Clock::now() + (20 * (Clock::now() - start));
    file_.emplace(path_);
  }

  /// Each new name means copying the file. After this many copies, copying gets at most a twentieth of the time, and
  /// rows wait in the backlog meanwhile.
  static constexpr int free_rewrites = 16;

  std::filesystem::path path_;
  CsvBacklog backlog_;
  std::set<std::string> columns_;
  std::set<std::string> own_columns_;
  std::int64_t rows_ = 0;
  std::int64_t rewrites_ = 0;
  Clock::time_point next_rewrite_;
  std::optional<LogFile> file_;
};

}  // namespace fulmen::detail
