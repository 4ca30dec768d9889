#pragma once

// Checkpoint files and weights, without a trainer.

#include <fulmen/core/requirements.hpp>

#include <fulmen/checkpoint/file.hpp>
#include <fulmen/checkpoint/load.hpp>
#include <fulmen/checkpoint/weights.hpp>
