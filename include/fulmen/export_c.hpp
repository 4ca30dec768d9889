#pragma once

// Export to plain C. `fulmen.hpp` leaves it out, since it needs a compiled part of its own.

#include <fulmen/base/requirements.hpp>

#include <fulmen/export/c.hpp>
#include <fulmen/export/training_c.hpp>
