#pragma once

// Files of weights, to and from Python. `fulmen.hpp` leaves them out, since they bring a JSON parser.

#include <fulmen/core/requirements.hpp>

#include <fulmen/checkpoint/weights_file.hpp>
