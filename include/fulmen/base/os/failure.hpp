#pragma once

#include <string>
#include <string_view>

// What reads or writes a file throws only the cause. The public function above it makes that an `IoError`.

namespace fulmen::detail {

[[noreturn]] void file_failure(const std::string& cause);

[[noreturn]] void damaged(std::string_view how);

/// Reports the `errno` of the call that just failed.
[[noreturn]] void system_failure(const char* action);

}  // namespace fulmen::detail
