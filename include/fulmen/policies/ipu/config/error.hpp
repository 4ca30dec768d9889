#pragma once

#include <cstdint>
#include <string_view>

#include <fulmen/base/errors.hpp>

namespace fulmen::ipu {

/// A line of a config file cannot be applied. The message holds the file's name, the line's number and its text.
class ConfigFileError : public MisconfigurationError {
 public:
  ConfigFileError(std::string_view source, std::int64_t line, std::string_view cause, std::string_view text);

  /// The line, counted from 1 as an editor does.
  [[nodiscard]] std::int64_t line() const noexcept { return line_; }

 private:
  std::int64_t line_;
};

}  // namespace fulmen::ipu
