#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <fulmen/base/os/encoding.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/io/csv/contents.hpp>
#include <fulmen/io/csv/dtype.hpp>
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
    if (const auto changed = detail::first_changed(found, kept, c10::isFloatingType(dtype))) {
      refuse(contents_.rows()[*changed], name,
             fmt::format("{} cannot be given as {}. Ask for torch::kDouble", found.values()[*changed],
                         c10::toString(dtype)));
    }
    return converted;
  }

 private:
  friend Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options);

  Table(std::filesystem::path path, detail::CsvContents contents)
      : path_{std::move(path)}, contents_{std::move(contents)} {
    for (std::size_t place = 0; const std::string& name : names()) places_[folded(name)].push_back(++place);
  }

  [[noreturn]] void refuse(std::int64_t row, std::string_view name, std::string_view problem) const {
    throw IoError{path_, fmt::format("row {}, column '{}': {}", row, name, problem)};
  }

  static std::string folded(std::string_view name) {
    std::string text{detail::trimmed_cell(detail::without_comment_mark(name))};
    for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return text;
  }

  [[nodiscard]] std::size_t index_of(std::string_view name) const {
    std::vector<std::size_t> places;
    if (const auto alike = places_.find(folded(name)); alike != places_.end()) places = alike->second;
    const auto differs = [&](std::size_t place) { return names()[place - 1] != name; };
    if (!std::ranges::all_of(places, differs)) std::erase_if(places, differs);
    if (places.size() == 1) return places.front() - 1;
    if (!places.empty()) {
      throw IoError{path_, fmt::format("columns {} are all called '{}'. Give .names and .header_row to rename them",
                                       fmt::join(places, ", "), name)};
    }
    throw IoError{path_, fmt::format("it has no column '{}'. Row {} names {:.500}. If that is not its header, give "
                                     ".header_row, .first_row, .delimiter or .names",
                                     name, contents_.layout().header_row, fmt::format("{}", names()))};
  }

  std::filesystem::path path_;
  detail::CsvContents contents_;
  std::unordered_map<std::string, std::vector<std::size_t>> places_;  ///< Of the columns with a folded name, from 1.
};

/// Reads a table as spreadsheets and simulators save it. Throws `IoError`.
[[nodiscard]] inline Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options) {
  const ReadCsvOptions checked = detail::completed(options);
  try {
    const detail::InputFile file{path};
    std::string bytes;
    bytes.reserve(file.size() + 1);  // for the line break, so that a large file is not copied
    bytes.resize(file.size());
    file.read(0, bytes.data(), file.size());
    std::string text = detail::decoded(std::move(bytes), checked.encoding);
    if (text.find('\0') < text.find('\n'))
      detail::file_failure(fmt::format("it is not UTF-8 text. {}, or save it as CSV", detail::encoding_fix));
    text += '\n';
    return {path, {std::move(text), checked}};
  } catch (...) {
    detail::rethrow_as_io_error(path);
  }
}

/// The same, with all left to the file.
[[nodiscard]] inline Table read_csv(const std::filesystem::path& path) { return read_csv(path, {}); }

}  // namespace fulmen
