#pragma once

// Everything but distributed training and other back ends, which have headers of their own.

#include <fulmen/accelerators/auto_device.hpp>
#include <fulmen/accelerators/cpu.hpp>
#include <fulmen/accelerators/cuda.hpp>
#include <fulmen/accelerators/visit.hpp>
#include <fulmen/callbacks/checkpoint_on_signal.hpp>
#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/callbacks/profiler.hpp>
#include <fulmen/callbacks/progress_bar.hpp>
#include <fulmen/checkpoint/load.hpp>
#include <fulmen/data/generate.hpp>
#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim/optim.hpp>
#include <fulmen/precision/bf16_mixed.hpp>
#include <fulmen/precision/cast.hpp>
#include <fulmen/precision/fp16_mixed.hpp>
#include <fulmen/precision/fp32.hpp>
#include <fulmen/precision/standalone.hpp>
#include <fulmen/strategies/single_device.hpp>
#include <fulmen/trainer.hpp>
