// The compiled part of <fulmen/c.h>, beside config.cpp, engine.cpp, export_c.cpp and exported_module.cpp. Without the
// libraries of config.cpp it is empty.

#include <fulmen/base/requirements.hpp>

#if __has_include(<yaml-cpp/yaml.h>) && __has_include(<magic_enum/magic_enum.hpp>) && __has_include(<boost/pfr/core_name.hpp>)
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/c_api/calls.cpp>
#include <fulmen/c_api/config.cpp>
#include <fulmen/c_api/model.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
