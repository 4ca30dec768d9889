#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <range/v3/view/zip.hpp>

#include <fulmen/base/os/log_file.hpp>
#include <fulmen/loggers/csv/csv_reader.hpp>

namespace fulmen::detail {

/// Rows that wait for a log to be widened. They are in `metrics.csv.waiting` too, so that a kill loses none: first the
/// log's size, by which to tell that it has not taken them yet, and then a line of names and one of values for each.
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

}  // namespace fulmen::detail
