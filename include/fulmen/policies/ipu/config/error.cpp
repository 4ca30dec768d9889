#include <fmt/format.h>

#include <fulmen/base/text.hpp>
#include <fulmen/policies/ipu/config/error.hpp>

namespace fulmen::ipu {

ConfigFileError::ConfigFileError(std::string_view source, std::int64_t line, std::string_view cause,
                                 std::string_view text)
    : MisconfigurationError{detail::printable(fmt::format("{}:{}: {} In: {:.120}", source, line, cause, text))},
      line_{line} {}

}  // namespace fulmen::ipu
