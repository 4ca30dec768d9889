#pragma once

// `create_handle`, which puts a module and a trainer of your own behind the calls of <fulmen/c.h>.

#include <fulmen/base/requirements.hpp>

#include <fulmen/c_api/handle.hpp>
#include <fulmen/compile.hpp>
