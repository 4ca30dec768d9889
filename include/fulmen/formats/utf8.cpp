#include <iterator>

#include <utf8.h>

#include <fulmen/formats/utf8.hpp>

namespace fulmen::detail {

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::string latin1_to_utf8(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) utf8::append(byte, std::back_inserter(text));
  return text;
}

std::string utf8_to_latin1(std::string_view text) {
  std::string bytes;
  for (const auto* next = text.begin(); next != text.end();) bytes += static_cast<char>(utf8::next(next, text.end()));
  return bytes;
}

}  // namespace fulmen::detail
