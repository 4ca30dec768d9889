#pragma once

// `checkpoint_activations`. `fulmen.hpp` leaves it out.

#include <fulmen/base/requirements.hpp>

#include <fulmen/tensor/activations.hpp>
