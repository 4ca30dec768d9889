#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/io/csv/contents.hpp>
#include <fulmen/io/failure.hpp>

namespace fulmen {

/// The columns of a CSV file. Only those that are asked for need be numbers.
class Table {
 public:
  /// The names, as the file has them.
  [[nodiscard]] const std::vector<std::string>& names() const { return contents_.layout().names; }
  /// The rows of data.
  [[nodiscard]] std::int64_t rows() const { return std::ssize(contents_.rows()); }

  /// These columns as [rows, columns]. A name may have another letter case. Throws `IoError` for a cell that is no
  /// number, or that `dtype` cannot hold.
  [[nodiscard]] at::Tensor tensor(const std::vector<std::string>& columns, at::ScalarType dtype = at::kFloat) const {
    const at::Tensor result = at::empty({rows(), std::ssize(columns)}, dtype);
    for (std::int64_t i = 0; const std::string& name : columns) result.select(1, i++).copy_(column(name, dtype));
    return result;
  }

  /// One column as [rows].
  [[nodiscard]] at::Tensor column(std::string_view name, at::ScalarType dtype = at::kFloat) const {
    const detail::CsvColumn& found = contents_.column(index_of(name));
    if (!found.problem().empty()) refuse(found.problem_row(), name, found.problem());
    const at::Tensor exact = at::from_blob(const_cast<double*>(found.values().data()), {rows()}, at::kDouble);
    if (dtype == at::kDouble) return exact.clone();
    at::Tensor converted = exact.to(dtype);
    const at::Tensor back = converted.to(at::kDouble);
    const std::span kept{back.const_data_ptr<double>(), found.values().size()};
    const bool rounds = c10::isFloatingType(dtype);
    for (std::size_t i = 0; i < kept.size(); ++i) {
      const double value = found.values()[i];
      // From 2^53 on, a double may already differ from the whole number that was written.
      if (rounds ? std::isinf(kept[i]) == std::isinf(value) && (kept[i] == 0) == (value == 0)
                 : kept[i] == value && std::abs(value) < 0x1p53) {
        continue;
      }
      refuse(contents_.rows()[i], name,
             fmt::format("{} cannot be given as {}. Ask for torch::kDouble", value, c10::toString(dtype)));
    }
    return converted;
  }

 private:
  friend Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options);

  Table(std::filesystem::path path, detail::CsvContents contents)
      : path_{std::move(path)}, contents_{std::move(contents)} {}

  [[noreturn]] void refuse(std::int64_t row, std::string_view name, std::string_view problem) const {
    throw IoError{path_, fmt::format("row {}, column '{}': {}", row, name, problem)};
  }

  /// `np.savetxt` starts its header with "# ".
  static std::string folded(std::string_view name) {
    std::string text{detail::trimmed_cell(name.substr(name.starts_with("# ") ? 2 : 0))};
    for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return text;
  }

  [[nodiscard]] std::size_t index_of(std::string_view name) const {
    const bool is_exact = std::ranges::find(names(), name) != names().end();
    const std::string wanted = folded(name);
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < names().size(); ++i) {
      if (is_exact ? names()[i] == name : folded(names()[i]) == wanted) places.push_back(i + 1);
    }
    if (places.size() == 1) return places.front() - 1;
    if (!places.empty()) {
      throw IoError{path_, fmt::format("columns {} are all called '{}'. Give .names and .header_row to rename them",
                                       fmt::join(places, ", "), name)};
    }
    throw IoError{path_, fmt::format("it has no column '{}'. Row {} names {:.500}. If that is not its header, give "
                                     ".header_row, .first_row or .delimiter. It must be UTF-8 text",
                                     name, contents_.layout().header_row, fmt::format("{}", names()))};
  }

  std::filesystem::path path_;
  detail::CsvContents contents_;
};

/// Reads a CSV file as spreadsheets and programs save it. Throws `IoError`.
[[nodiscard]] inline Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options) {
  const ReadCsvOptions checked = detail::completed(options);
  try {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    const detail::InputFile file{path};
    std::string text(file.size() + 1, '\n');
    file.read(0, text.data(), file.size());
    const std::size_t start = text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;
    return {path, {std::string_view{text}.substr(start), checked}};
  } catch (...) {
    detail::rethrow_as_io_error(path);
  }
}

/// The same, with all left to the file.
[[nodiscard]] inline Table read_csv(const std::filesystem::path& path) { return read_csv(path, {}); }

}  // namespace fulmen
