#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/os/encoding.hpp>
#include <fulmen/base/os/failure.hpp>

namespace fulmen::detail {

std::string decoded(std::string bytes, std::string encoding) {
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
