#pragma once

// `ExportedModule`. `fulmen.hpp` leaves it out, since it needs a compiled part of its own.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/weights/exported_module.hpp>
