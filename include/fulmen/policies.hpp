#pragma once

// The accelerators, strategies and precisions for one device, and what one of your own needs.

#include <fulmen/base/requirements.hpp>

#include <fulmen/optim/param_group.hpp>
#include <fulmen/policies/devices/cpu.hpp>
#include <fulmen/policies/devices/cuda.hpp>
#include <fulmen/policies/devices/single_device.hpp>
#include <fulmen/policies/precision/bf16_mixed.hpp>
#include <fulmen/policies/precision/cast.hpp>
#include <fulmen/policies/precision/fp16_mixed.hpp>
#include <fulmen/policies/precision/fp32.hpp>
#include <fulmen/protocol/stack.hpp>
#include <fulmen/protocol/visit.hpp>
#include <fulmen/trainer/standalone_precision.hpp>
