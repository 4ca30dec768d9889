#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

// The C library's iconv. Where GNU libiconv is installed, as in conda, <iconv.h> would make every program link that.
void* libc_iconv_open(const char* to, const char* from) __asm__("iconv_open");
std::size_t libc_iconv(void* converter, char** in, std::size_t* in_left, char** out,
                       std::size_t* out_left) __asm__("iconv");
int libc_iconv_close(void* converter) __asm__("iconv_close");

/// A file's bytes as UTF-8. A byte order mark tells their encoding, or else `encoding`. With neither they stay as they
/// are.
inline std::string decoded(std::string bytes, std::string encoding = "") {
  using namespace std::string_view_literals;
  constexpr std::array marks{std::pair{"\xef\xbb\xbf"sv, ""}, std::pair{"\xff\xfe\0\0"sv, "UTF-32LE"},
                             std::pair{"\0\0\xfe\xff"sv, "UTF-32BE"}, std::pair{"\xff\xfe"sv, "UTF-16LE"},
                             std::pair{"\xfe\xff"sv, "UTF-16BE"}};
  for (const auto& [mark, name] : marks) {
    if (!bytes.starts_with(mark)) continue;
    bytes.erase(0, mark.size());
    encoding = name;
    break;
  }
  if (encoding.empty()) return bytes;

  void* const opened = libc_iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    file_failure(fmt::format("the encoding '{}' is not known. `iconv --list` prints those that are", encoding));
  const std::unique_ptr<void, int (*)(void*)> converter{opened, libc_iconv_close};
  std::string text;
  std::array<char, 4096> piece{};
  char* in = bytes.data();
  for (std::size_t in_left = bytes.size(); in != nullptr;) {
    if (in_left == 0) in = nullptr;  // asks for a last letter that was held back
    char* out = piece.data();
    std::size_t out_left = piece.size();
    const bool failed = libc_iconv(converter.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno != E2BIG;
    text.append(piece.data(), out);
    if (failed) file_failure(fmt::format("line {} is not {} text", std::ranges::count(text, '\n') + 1, encoding));
  }
  return text;
}

}  // namespace fulmen::detail
