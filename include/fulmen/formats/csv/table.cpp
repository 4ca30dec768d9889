#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <span>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/encoding.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/csv/contents.hpp>
#include <fulmen/formats/csv/table.hpp>

namespace fulmen::detail {

namespace {

/// The options, checked, with what follows from them filled in.
ReadCsvOptions checked_csv_options(ReadCsvOptions options) {
  const OptionChecks check{"read_csv"};
  check.at_least("header_row", options.header_row, 1);
  check.at_least("first_row", options.first_row, options.header_row.value_or(0) + 1);
  check.at_least("last_row", options.last_row, options.first_row.value_or(options.header_row.value_or(1)));
  const auto is_among = [](std::optional<char> given, std::string_view letters) {
    return given && letters.find(*given) != std::string_view::npos;
  };
  if (options.decimal && !is_among(options.decimal, ".,")) misconfigured("[read_csv] decimal must be '.' or ','.");
  if (options.thousands && (!is_among(options.thousands, ",.' ") || options.thousands == options.decimal))
    misconfigured(R"([read_csv] thousands must be ',', '.', '\'' or ' ', and differ from decimal.)");
  if (is_among(options.delimiter, "\"\r\n")) misconfigured("[read_csv] delimiter cannot be a quote or a line break.");
  if (!options.missing_texts.empty() && !options.missing)
    misconfigured("[read_csv] missing_texts needs .missing, the number that stands for them.");
  if (is_among(options.thousands, ".,")) options.decimal = options.thousands == '.' ? ',' : '.';
  return options;
}

/// From this size on, a double may already differ from the whole number that was written.
constexpr double first_inexact_whole = 0x1p53;

/// Whether a number such as 2.1e11 has no more digits than float32 keeps.
bool has_seven_digits(double whole) {
  return std::fmod(whole, std::pow(10.0, std::floor(std::log10(std::abs(whole))) - 6)) == 0;
}

/// The first value that a dtype has changed by more than a measurement's rounding. `kept` is what the dtype holds.
std::optional<std::size_t> first_changed(const CsvColumn& column, std::span<const double> kept, bool is_floating) {
  const std::span values{column.values()};
  const double least_step = std::ranges::is_sorted(values) ? 0.0009 : 1;  // a clock may count milliseconds
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[i];
    const bool is_huge = std::abs(value) >= first_inexact_whole;
    if (!is_floating) {
      if (kept[i] != value || is_huge) return i;
      continue;
    }
    if (std::isinf(kept[i]) != std::isinf(value) || (kept[i] == 0) != (value == 0)) return i;
    if (is_huge && column.has_exponents()) continue;
    if (kept[i] != value && value == std::trunc(value) && !(column.has_exponents() && has_seven_digits(value)))
      return i;
    // Timestamps with fractions become equal.
    if (i > 0 && kept[i] == kept[i - 1] && std::abs(value - values[i - 1]) >= least_step) return i;
  }
  return std::nullopt;
}

/// A name in the form in which names are compared: trimmed, and in lower case.
std::string folded_name(std::string_view name) {
  std::string text{trimmed_cell(without_comment_mark(name))};
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

}  // namespace

}  // namespace fulmen::detail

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
  for (std::size_t place = 0; const std::string& name : names()) places_[detail::folded_name(name)].push_back(++place);
}

void Table::refuse(std::int64_t row, std::string_view name, std::string_view problem) const {
  throw IoError{path_, fmt::format("row {}, column '{}': {}", row, name, problem)};
}

std::size_t Table::index_of(std::string_view name) const {
  std::vector<std::size_t> places;
  if (const auto alike = places_.find(detail::folded_name(name)); alike != places_.end()) places = alike->second;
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
  const ReadCsvOptions checked = detail::checked_csv_options(options);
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
