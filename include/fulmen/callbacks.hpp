#pragma once

// The callbacks that ship with fulmen, apart from the loggers.

#include <fulmen/base/requirements.hpp>

#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/callbacks/emergency_checkpoints.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/callbacks/model_summary.hpp>
#include <fulmen/callbacks/monitors.hpp>
#include <fulmen/callbacks/profiler.hpp>
#include <fulmen/callbacks/progress_bar.hpp>
#include <fulmen/callbacks/weight_averaging.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/weights/weights.hpp>
