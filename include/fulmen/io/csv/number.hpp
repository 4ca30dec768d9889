#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fulmen/io/csv/options.hpp>

namespace fulmen::detail {

struct CsvNumber {
  double value = 0;
  char decimal = 0;           ///< '.' or ',', if it has one.
  bool may_be_whole = false;  ///< As 1,234 is, if that mark groups digits.
};

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Digits, and signs that may stand among them.
inline bool looks_numeric(std::string_view cell) {
  return cell.find_first_not_of("+-0123456789.,' \xc2\xa0\xe2\x80\xaf") == std::string_view::npos &&
         std::ranges::any_of(cell, is_digit);
}

/// Whether the digits before a mark at `place` could be a first group, and exactly three follow it.
inline bool could_group(std::string_view text, std::size_t place) {
  const std::string_view before = text.substr(0, place).substr(text.starts_with('-') ? 1 : 0);
  const std::string_view after = text.substr(place + 1, 4);
  return !before.empty() && before.size() <= 3 && before.front() != '0' &&
         std::ranges::find_if_not(after, is_digit) - after.begin() == 3;
}

/// Takes out the marks that group digits. False if one stands elsewhere.
inline bool ungroup(std::string& text, char mark) {
  for (const std::string_view wide_space : {"\xc2\xa0", "\xe2\x80\xaf"}) {
    for (std::size_t place = 0; mark == ' ' && (place = text.find(wide_space)) != std::string::npos;)
      text.replace(place, wide_space.size(), " ");
  }
  std::size_t place = text.find_first_not_of("-0123456789");
  if (place == std::string::npos || text[place] != mark) return true;
  if (!could_group(text, place)) return false;
  for (; place < text.size() && text[place] == mark; place += 3) {
    text.erase(place, 1);
    if (std::min(text.find_first_not_of("0123456789", place), text.size()) != place + 3) return false;
  }
  return true;
}

/// The number in a trimmed cell, whatever the locale. NaN counts as one here.
inline std::optional<CsvNumber> csv_number(std::string_view text, const ReadCsvOptions& options) {
  constexpr std::size_t longest = 1100;  // the smallest double, in full
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (text.empty() || text.size() > longest) return std::nullopt;
  CsvNumber number;
  const auto is_read_from = [&](std::string_view digits) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number.value);
    return error == std::errc{} && end == digits.data() + digits.size();
  };
  std::string copy;
  if (options.thousands) {
    copy = text;
    if (!ungroup(copy, *options.thousands)) return std::nullopt;
    text = copy;
  }
  const auto* mark = std::ranges::find_if(text, [](char letter) { return letter == '.' || letter == ','; });
  if (mark == text.end()) return is_read_from(text) ? std::optional{number} : std::nullopt;
  const auto place = static_cast<std::size_t>(mark - text.begin());
  number.decimal = *mark;
  number.may_be_whole = text.size() == place + 4 && could_group(text, place);
  if (number.decimal != options.decimal.value_or(number.decimal)) return std::nullopt;
  if (number.decimal == ',') {
    if (!options.thousands) copy = text;
    copy[place] = '.';
    text = copy;
  }
  return is_read_from(text) ? std::optional{number} : std::nullopt;
}

}  // namespace fulmen::detail
