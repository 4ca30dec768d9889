#pragma once

// Files of weights, to and from Python. `fulmen.hpp` leaves them out.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/weights/weights_file.hpp>
