#pragma once

// Checkpoint files and weights, without a trainer.

#include <fulmen/base/requirements.hpp>

#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/protocol/load_module.hpp>
#include <fulmen/weights/weights.hpp>
