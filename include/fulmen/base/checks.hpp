#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <fulmen/base/count.hpp>

namespace fulmen::detail {

/// Checks the options of one class or function. NaN fails every check.
struct OptionChecks {
  std::string_view owner;

  void require(bool holds, std::string_view option, std::string_view condition, double value) const;
  /// An option that is not set passes.
  void at_least(std::string_view option, std::optional<Count> value, std::int64_t least) const;
  void within(std::string_view option, std::optional<Count> value, std::int64_t least, std::int64_t most) const;
  void not_negative(std::string_view option, double value) const;
  void positive(std::string_view option, double value) const;
  void fraction(std::string_view option, double value) const;
  void below_one(std::string_view option, double value) const;
};

}  // namespace fulmen::detail
