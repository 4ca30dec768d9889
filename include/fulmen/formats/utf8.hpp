#pragma once

#include <string>
#include <string_view>

namespace fulmen::detail {

/// Whether Python would decode these bytes as UTF-8.
bool is_utf8(std::string_view text);

/// Each byte as the character of that number.
std::string latin1_to_utf8(std::string_view bytes);

/// The reverse. It throws unless the text is UTF-8.
std::string utf8_to_latin1(std::string_view text);

}  // namespace fulmen::detail
