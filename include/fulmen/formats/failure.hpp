#pragma once

#include <filesystem>

namespace fulmen::detail {

/// For a `catch` block: adds the path to the cause, and leaves out LibTorch's backtrace.
[[noreturn]] void rethrow_as_io_error(const std::filesystem::path& path);

}  // namespace fulmen::detail
