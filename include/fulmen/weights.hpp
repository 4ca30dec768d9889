#pragma once

// Files of weights, to and from Python. `fulmen.hpp` leaves them out, since they bring a JSON parser.

#include <fulmen/base/requirements.hpp>

#include <fulmen/io/load_weights.hpp>
#include <fulmen/io/weights_file.hpp>
