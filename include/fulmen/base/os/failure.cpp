#include <cerrno>
#include <stdexcept>
#include <system_error>

#include <fulmen/base/os/failure.hpp>

namespace fulmen::detail {

void file_failure(const std::string& cause) { throw std::runtime_error{cause}; }

void damaged(std::string_view how) { file_failure("the file is damaged: " + std::string{how}); }

void system_failure(const char* action) { throw std::system_error{errno, std::generic_category(), action}; }

}  // namespace fulmen::detail
