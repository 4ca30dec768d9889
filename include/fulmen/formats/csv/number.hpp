#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <fulmen/formats/csv/options.hpp>

// How people write numbers. Arrow reads them, once they are in its plain form.

namespace fulmen::detail {

inline constexpr std::string_view minus_sign = "\xe2\x88\x92";

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Whether the text is `lower`, in any letter case.
inline bool is_word(std::string_view text, std::string_view lower) {
  return std::ranges::equal(text, lower, [](char letter, char wanted) { return (letter | ' ') == wanted; });
}

inline bool is_truth_value(std::string_view cell) { return is_word(cell, "true") || is_word(cell, "false"); }

/// Whether a cell has the letters of a number. A date has them too.
inline bool looks_numeric(std::string_view cell) {
  if (cell.starts_with('+') || cell.starts_with('-')) cell.remove_prefix(1);
  if (is_word(cell, "nan") || is_word(cell, "inf") || is_word(cell, "infinity")) return true;
  const std::string_view digits = cell.substr(0, cell.find_first_of("eEdD"));
  const std::string_view exponent = cell.substr(digits.size());
  return digits.find_first_not_of("+-0123456789.,' \xc2\xa0\xe2\x80\xaf\x88\x92") == std::string_view::npos &&
         std::ranges::any_of(digits, is_digit) &&
         (exponent.empty() ||
          (exponent.find_first_not_of("+-0123456789", 1) == std::string_view::npos && is_digit(exponent.back())));
}

inline bool looks_like_value(std::string_view cell) { return looks_numeric(cell) || is_truth_value(cell); }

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

/// A number as C writes it, and the decimal mark that its cell had.
struct PlainNumber {
  std::string_view text;
  char decimal = 0;           ///< '.' or ',', if the cell has one.
  bool may_be_whole = false;  ///< As 1,234 is, if that mark groups digits.
};

/// Nothing if the cell goes against the options. The result points into `cell`, or into `copy`.
inline std::optional<PlainNumber> plain_number(std::string_view cell, const ReadCsvOptions& options,
                                               std::string& copy) {
  if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') cell.remove_prefix(1);
  const bool is_odd =
      options.thousands || cell.starts_with(minus_sign) ||
      std::ranges::count_if(cell, [](char letter) { return letter == ',' || (letter | ' ') == 'd'; }) > 0;
  const bool is_rewritten = is_odd && looks_numeric(cell);
  if (is_rewritten) {
    copy = cell;
    if (copy.starts_with(minus_sign)) copy.replace(0, minus_sign.size(), "-");
    if (options.thousands && !ungroup(copy, *options.thousands)) return std::nullopt;
    if (const std::size_t fortran = copy.find_first_of("dD"); fortran != std::string::npos) copy[fortran] = 'e';
    cell = copy;
  }
  const auto is_mark = [](char letter) { return letter == '.' || letter == ','; };
  const auto place = static_cast<std::size_t>(std::ranges::find_if(cell, is_mark) - cell.begin());
  if (place == cell.size()) return PlainNumber{cell};
  const PlainNumber number{cell, cell[place], cell.size() == place + 4 && could_group(cell, place)};
  if (number.decimal != options.decimal.value_or(number.decimal)) return std::nullopt;
  if (is_rewritten) {
    if (std::ranges::count_if(cell, is_mark) > 1) return std::nullopt;
    copy[place] = '.';
  }
  return number;
}

}  // namespace fulmen::detail
