#pragma once

// `parse_config`. It needs yaml-cpp, Boost.PFR and magic_enum.

#include <fulmen/base/requirements.hpp>

#include <fulmen/config/parse.hpp>
