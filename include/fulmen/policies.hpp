#pragma once

// The accelerators, strategies and precisions for one device, and what one of your own needs.

#include <fulmen/core/requirements.hpp>

#include <fulmen/accelerators/auto_device.hpp>
#include <fulmen/accelerators/cpu.hpp>
#include <fulmen/accelerators/cuda.hpp>
#include <fulmen/accelerators/visit.hpp>
#include <fulmen/precision/bf16_mixed.hpp>
#include <fulmen/precision/cast.hpp>
#include <fulmen/precision/fp16_mixed.hpp>
#include <fulmen/precision/fp32.hpp>
#include <fulmen/precision/standalone.hpp>
#include <fulmen/strategies/single_device.hpp>
