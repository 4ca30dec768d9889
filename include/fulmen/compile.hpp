#pragma once

// `Compiled` and `compile`. `fulmen.hpp` leaves them out, since they need the engine's compiled parts.

#include <fulmen/base/requirements.hpp>

#include <fulmen/fulmen.hpp>
#include <fulmen/policies/compiled/compiled.hpp>
#include <fulmen/policies/compiled/function.hpp>
