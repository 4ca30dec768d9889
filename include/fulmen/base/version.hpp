#pragma once

#include <string_view>

/// The first number of the version.
#define FULMEN_VERSION_MAJOR 0
/// The second number of the version.
#define FULMEN_VERSION_MINOR 3
/// The third number of the version.
#define FULMEN_VERSION_PATCH 0

/// The version as one number that grows with each release: 1.2.3 is 10203.
#define FULMEN_VERSION ((FULMEN_VERSION_MAJOR * 10000) + (FULMEN_VERSION_MINOR * 100) + FULMEN_VERSION_PATCH)

namespace fulmen {

/// The version as text.
inline constexpr std::string_view version_string = "0.3.0";

}  // namespace fulmen
