#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/encoding.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/csv/contents.hpp>
#include <fulmen/formats/csv/dtype.hpp>
#include <fulmen/formats/csv/table.hpp>
#include <fulmen/formats/failure.hpp>

namespace fulmen {

const std::vector<std::string>& Table::names() const { return contents_->layout().names; }

std::int64_t Table::rows() const { return std::ssize(contents_->rows()); }

at::Tensor Table::tensor(const std::vector<std::string>& columns, at::ScalarType dtype) const {
  const at::Tensor result = at::empty({rows(), std::ssize(columns)}, dtype);
  for (std::int64_t i = 0; const std::string& name : columns) result.select(1, i++).copy_(column(name, dtype));
  return result;
}

at::Tensor Table::column(std::string_view name, at::ScalarType dtype) const {
  const detail::CsvColumn& found = contents_->column(index_of(name));
  if (!found.problem().empty()) refuse(found.problem_row(), name, found.problem());
  const at::Tensor exact = at::from_blob(const_cast<double*>(found.values().data()), {rows()}, at::kDouble);
  if (dtype == at::kDouble) return exact.clone();
  at::Tensor converted = exact.to(dtype);
  const at::Tensor back = converted.to(at::kDouble);
  const std::span kept{back.const_data_ptr<double>(), found.values().size()};
  if (const auto changed = detail::first_changed(found, kept, c10::isFloatingType(dtype))) {
    refuse(contents_->rows()[*changed], name,
           fmt::format("{} cannot be given as {}. Ask for torch::kDouble", found.values()[*changed],
                       c10::toString(dtype)));
  }
  return converted;
}

Table::Table(std::filesystem::path path, detail::CsvContents&& contents)
    : path_{std::move(path)}, contents_{std::make_shared<detail::CsvContents>(std::move(contents))} {
  for (std::size_t place = 0; const std::string& name : names()) places_[folded(name)].push_back(++place);
}

void Table::refuse(std::int64_t row, std::string_view name, std::string_view problem) const {
  throw IoError{path_, fmt::format("row {}, column '{}': {}", row, name, problem)};
}

std::string Table::folded(std::string_view name) {
  std::string text{detail::trimmed_cell(detail::without_comment_mark(name))};
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

std::size_t Table::index_of(std::string_view name) const {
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
                                   name, contents_->layout().header_row, fmt::format("{}", names()))};
}

Table read_csv(const std::filesystem::path& path, const ReadCsvOptions& options) {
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

}  // namespace fulmen
