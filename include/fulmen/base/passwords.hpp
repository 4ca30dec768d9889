#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace fulmen::detail {

/// What is written in place of a password or a secret.
inline constexpr std::string_view secret_mask = "***";

/// The password in what follows a URL's "://", or nothing. People leave '/', '@' and spaces in passwords unescaped.
inline std::string_view password_in(std::string_view address) {
  const std::size_t colon = address.find_first_of(":/?#[ ");
  if (colon == std::string_view::npos || address[colon] != ':') return {};
  const std::string_view rest = address.substr(colon + 1);
  const std::size_t after_digits = rest.find_first_not_of("0123456789");
  const bool is_port = after_digits > 0 && rest.find_first_of("/?#, ") == after_digits;
  std::size_t end = rest.substr(0, rest.find(' ')).rfind('@');
  if (end == std::string_view::npos) end = rest.find('@');
  return is_port || end == std::string_view::npos ? std::string_view{} : rest.substr(0, end);
}

/// Appends what follows a URL's host, with a mask for the value of each parameter such as `password=`.
inline void append_masked_query(std::string& result, std::string_view rest) {
  constexpr std::array<std::string_view, 8> endings{"password", "pwd",    "secret", "token",
                                                    "api_key",  "apikey", "sig",    "signature"};
  const auto is_same = [](char letter, char lower) { return letter == lower || (letter | ' ') == lower; };
  for (std::size_t equals = 0; (equals = rest.find_first_of("= ")) != std::string_view::npos && rest[equals] == '=';) {
    const std::string_view key = rest.substr(0, equals);
    const std::string_view value = rest.substr(equals + 1, rest.find_first_of("&;'\" ", equals) - equals - 1);
    const auto ends_key = [&](std::string_view ending) {
      return key.size() >= ending.size() && std::ranges::equal(key.substr(key.size() - ending.size()), ending, is_same);
    };
    const bool is_secret =
        !value.empty() && key.find_first_of("?&;") != std::string_view::npos && std::ranges::any_of(endings, ends_key);
    result.append(key).append("=").append(is_secret ? secret_mask : value);
    rest.remove_prefix(equals + 1 + value.size());
  }
  result += rest;
}

/// The text with a mask for the password of each URL in it.
inline std::string without_passwords(std::string_view text) {
  std::string result;
  for (std::size_t scheme_end = 0; (scheme_end = text.find("://")) != std::string_view::npos;) {
    result += text.substr(0, scheme_end + 3);
    text.remove_prefix(scheme_end + 3);
    std::string_view address = text.substr(0, text.find("://"));
    address = address.substr(0, address.find_first_of("\r\n"));
    text.remove_prefix(address.size());
    if (const std::string_view password = password_in(address); !password.empty()) {
      const std::size_t start = address.find(':') + 1;
      result.append(address.substr(0, start)).append(secret_mask);
      address.remove_prefix(start + password.size());
    }
    append_masked_query(result, address);
  }
  return result += text;
}

}  // namespace fulmen::detail
