#pragma once

// `Module`, `DataModule`, `freeze`, `RunningNorm` and `SharedWeights`.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/tensor/freeze.hpp>
#include <fulmen/tensor/running_norm.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/weights/shared_weights.hpp>
