#pragma once

#include <cstddef>
#include <string>

namespace fulmen::detail {

// The C library's iconv. Where GNU libiconv is installed, as in conda, <iconv.h> would make every program link that.
void* libc_iconv_open(const char* to, const char* from) __asm__("iconv_open");
std::size_t libc_iconv(void* converter, char** in, std::size_t* in_left, char** out,
                       std::size_t* out_left) __asm__("iconv");
int libc_iconv_close(void* converter) __asm__("iconv_close");

/// A file's bytes as UTF-8. A byte order mark tells their encoding, or else `encoding`. With neither they stay as they
/// are.
std::string decoded(std::string bytes, std::string encoding = "");

}  // namespace fulmen::detail
