// The compiled part of <fulmen/config.hpp>. Without its libraries it is empty.

#include <fulmen/base/requirements.hpp>

#if __has_include(<yaml-cpp/yaml.h>) && __has_include(<magic_enum/magic_enum.hpp>) && __has_include(<boost/pfr/core_name.hpp>)
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/config/parse.cpp>
#include <fulmen/config/settings.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
