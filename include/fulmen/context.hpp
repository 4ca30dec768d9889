#pragma once

// All that a callback of your own needs. It leaves out most of LibTorch.

#include <fulmen/core/requirements.hpp>

#include <fulmen/core/batch.hpp>
#include <fulmen/core/context.hpp>
#include <fulmen/core/span.hpp>
#include <fulmen/hooks/callbacks.hpp>
