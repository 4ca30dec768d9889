#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/formats/csv/options.hpp>

namespace fulmen {

namespace detail {
class CsvContents;
}  // namespace detail

/// The columns of a CSV file. Only those that are asked for need be numbers.
class Table {
 public:
  /// The names, as the file has them.
  [[nodiscard]] const std::vector<std::string>& names() const;
  /// The rows of data.
  [[nodiscard]] std::int64_t rows() const;

  /// These columns as [rows, columns]. A name may have another letter case. Throws `IoError` for a cell that is no
  /// number, or that `dtype` cannot hold.
  [[nodiscard]] at::Tensor tensor(const std::vector<std::string>& columns, at::ScalarType dtype = at::kFloat) const;

  /// One column as [rows].
  [[nodiscard]] at::Tensor column(std::string_view name, at::ScalarType dtype = at::kFloat) const;

 private:
  friend Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options);

  Table(std::filesystem::path path, detail::CsvContents&& contents);

  [[noreturn]] void refuse(std::int64_t row, std::string_view name, std::string_view problem) const;

  [[nodiscard]] std::size_t index_of(std::string_view name) const;

  std::filesystem::path path_;
  std::shared_ptr<const detail::CsvContents> contents_;
  std::unordered_map<std::string, std::vector<std::size_t>> places_;  ///< Column numbers from 1, by lower-case name.
};

/// Reads a table as spreadsheets and simulators save it. Throws `IoError`.
[[nodiscard]] Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options);
[[nodiscard]] inline Table read_csv(const std::filesystem::path& path) { return read_csv(path, {}); }

}  // namespace fulmen
