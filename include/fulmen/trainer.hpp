#pragma once

// `Trainer` and `Run`, with the default policies.

#include <fulmen/base/requirements.hpp>

#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/policies/devices/cpu.hpp>
#include <fulmen/policies/devices/single_device.hpp>
#include <fulmen/policies/precision/fp32.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/trainer/trainer.hpp>
#include <fulmen/weights/weights.hpp>
