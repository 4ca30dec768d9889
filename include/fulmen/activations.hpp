#pragma once

// `checkpoint_activations`. `fulmen.hpp` leaves it out, since it brings autograd's headers.

#include <fulmen/base/requirements.hpp>

#include <fulmen/tensor/activations.hpp>
