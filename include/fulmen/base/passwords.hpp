#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

namespace fulmen::detail {

/// What is written in place of a password or a secret.
inline constexpr std::string_view secret_mask = "***";

/// The secret in what follows a URL's "://", or nothing. People leave '/', '@' and spaces in passwords unescaped. On
/// the web, a name without a password is a token.
inline std::string_view password_in(std::string_view address, bool is_on_web) {
  constexpr auto nowhere = std::string_view::npos;
  const std::size_t colon = address.find_first_of(":/?#[ ");
  if (colon == nowhere || address[colon] != ':') {
    const std::size_t end = address.substr(0, colon).rfind('@');
    return address.substr(0, is_on_web && end != nowhere ? end : 0);
  }
  const std::string_view name = address.substr(0, colon);
  const std::string_view rest = address.substr(colon + 1);
  const std::size_t close = rest.substr(0, rest.find(' ')).rfind('@');
  const std::size_t end = close != nowhere ? close : rest.find('@');
  if (end == nowhere) return address.substr(0, is_on_web && name.find('@') != nowhere ? name.rfind('@') : 0);
  if (end == 0 || rest.substr(0, end) == "x-oauth-basic") return name;
  const std::size_t after_digits = rest.find_first_not_of("0123456789");
  const bool may_be_port = after_digits > 0 && rest.find_first_of("/?#, ") == after_digits;
  const bool host_follows =
      close != nowhere && end + 1 < rest.size() && std::isalpha(static_cast<unsigned char>(rest[end + 1])) != 0;
  const bool is_port = may_be_port && (!host_follows || name == "localhost" || name.find('.') != nowhere);
  return rest.substr(0, is_port ? 0 : end);
}

/// Appends text, with a mask for the value of each parameter such as `password=`. In a URL's query, more names count.
inline void append_masked_parameters(std::string& result, std::string_view rest, bool is_url) {
  const auto is_same = [](char letter, char lower) { return letter == lower || (letter | ' ') == lower; };
  bool is_in_query = false;
  for (std::size_t equals = 0; (equals = rest.find('=')) != std::string_view::npos;) {
    const std::string_view key = rest.substr(0, equals);
    const std::string_view value = rest.substr(equals + 1, rest.find_first_of("&;'\" \r\n", equals) - equals - 1);
    const auto ends_in = [&](std::initializer_list<std::string_view> endings) {
      return std::ranges::any_of(endings, [&](std::string_view ending) {
        return key.size() >= ending.size() &&
               std::ranges::equal(key.substr(key.size() - ending.size()), ending, is_same);
      });
    };
    is_url = is_url && key.find(' ') == std::string_view::npos;
    is_in_query = is_url && (is_in_query || key.find_first_of("?&;#") != std::string_view::npos);
    const bool is_secret =
        !value.empty() && (ends_in({"password", "passwd", "pwd", "secret", "accesskey", "accountkey"}) ||
                           (is_in_query && ends_in({"auth", "key", "pass", "sig", "signature", "token"})));
    result.append(key).append("=").append(is_secret ? secret_mask : value);
    rest.remove_prefix(equals + 1 + value.size());
  }
  result += rest;
}

/// The text with a mask for the password of each URL and connection string in it.
inline std::string without_passwords(std::string_view text) {
  std::string result;
  for (std::size_t scheme_end = 0; (scheme_end = text.find("://")) != std::string_view::npos;) {
    const std::string_view before = text.substr(0, scheme_end);
    append_masked_parameters(result, text.substr(0, scheme_end + 3), /*is_url=*/false);
    text.remove_prefix(scheme_end + 3);
    std::string_view address = text.substr(0, text.find("://"));
    address = address.substr(0, address.find_first_of("\r\n"));
    text.remove_prefix(address.size());
    if (const std::string_view password = password_in(address, before.ends_with("http") || before.ends_with("https"));
        !password.empty()) {
      const auto start = static_cast<std::size_t>(password.data() - address.data());
      result.append(address.substr(0, start)).append(secret_mask);
      address.remove_prefix(start + password.size());
    }
    append_masked_parameters(result, address, /*is_url=*/true);
  }
  append_masked_parameters(result, text, /*is_url=*/false);
  return result;
}

}  // namespace fulmen::detail
