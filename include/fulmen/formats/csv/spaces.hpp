#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <fulmen/formats/csv/number.hpp>

// Tables whose cells are separated by any number of spaces and tabs, as simulators write them.

namespace fulmen::detail {

/// The text with one space between cells and none around them, and without the comments that follow a row's numbers.
inline std::string with_single_spaces(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  std::size_t line = 0;
  bool follows_space = false;
  bool is_quoted = false;
  bool is_comment = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\n' || letter == '\r') {
      result += letter;
      line = result.size();
      follows_space = is_quoted = is_comment = false;
    } else if ((letter == ' ' || letter == '\t') && !is_quoted) {
      follows_space = result.size() > line;
    } else if (!is_comment) {
      is_comment = follows_space && is_digit(result.back()) && text.substr(i, 2) == "# ";
      if (is_comment) continue;
      if (letter == '"') is_quoted = !is_quoted && (follows_space || result.size() == line);
      if (follows_space) result += ' ';
      result += letter;
      follows_space = false;
    }
  }
  return result;
}

/// The names in a row of words. A unit in brackets belongs to the name before it, and commas may separate names too.
inline std::vector<std::string> names_among(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    const bool is_unit =
        (word.starts_with('(') && word.ends_with(')')) || (word.starts_with('[') && word.ends_with(']'));
    if (is_unit && !names.empty()) {
      names.back().append(" ").append(word);
    } else if (word.empty() || word.find_first_of("([ ") != std::string::npos) {
      names.push_back(word);
    } else {
      for (std::size_t start = 0, end = 0; start < word.size(); start = end + 1) {
        end = std::min(word.find(',', start), word.size());
        if (end > start) names.push_back(word.substr(start, end - start));
      }
    }
  }
  return std::ranges::any_of(names, looks_numeric) ? words : names;
}

}  // namespace fulmen::detail
