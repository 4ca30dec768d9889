#pragma once

// `ScriptModule`. `fulmen.hpp` leaves it out, since it brings TorchScript's headers.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/weights/script_module.hpp>
