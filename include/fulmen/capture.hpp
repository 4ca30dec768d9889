#pragma once

// The `Captured` strategy. `fulmen.hpp` leaves it out, since it needs the engine's compiled parts.

#include <fulmen/base/requirements.hpp>

#include <fulmen/fulmen.hpp>
#include <fulmen/policies/compiled/captured.hpp>
