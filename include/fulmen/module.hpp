#pragma once

// `Module`, `DataModule`, `freeze` and `SharedWeights`.

#include <fulmen/base/requirements.hpp>

#include <fulmen/io/shared_weights.hpp>
#include <fulmen/protocol/attached_modules.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/tensor/freeze.hpp>
