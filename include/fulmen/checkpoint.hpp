#pragma once

// Checkpoint files and weights, without a trainer.

#include <fulmen/base/requirements.hpp>

#include <fulmen/io/checkpoint_file.hpp>
#include <fulmen/io/latest_checkpoint.hpp>
#include <fulmen/io/weights.hpp>
#include <fulmen/protocol/load_module.hpp>
