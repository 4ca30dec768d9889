#pragma once

// Everything but distributed training and other back ends, which have headers of their own.

#include <fulmen/accelerators/auto_device.hpp>
#include <fulmen/accelerators/cpu.hpp>
#include <fulmen/accelerators/cuda.hpp>
#include <fulmen/accelerators/visit.hpp>
#include <fulmen/callbacks/checkpoint_on_signal.hpp>
#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/callbacks/learning_rate_monitor.hpp>
#include <fulmen/callbacks/memory_monitor.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/callbacks/model_summary.hpp>
#include <fulmen/callbacks/profiler.hpp>
#include <fulmen/callbacks/progress_bar.hpp>
#include <fulmen/callbacks/throughput_monitor.hpp>
#include <fulmen/callbacks/weight_averaging.hpp>
#include <fulmen/checkpoint/load.hpp>
#include <fulmen/data/data_loader.hpp>
#include <fulmen/data/generate.hpp>
#include <fulmen/data/random_split.hpp>
#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/loggers/csv_logger.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>
#include <fulmen/metrics/metrics.hpp>
#include <fulmen/module.hpp>
#include <fulmen/optim/optim.hpp>
#include <fulmen/precision/bf16_mixed.hpp>
#include <fulmen/precision/cast.hpp>
#include <fulmen/precision/fp16_mixed.hpp>
#include <fulmen/precision/fp32.hpp>
#include <fulmen/precision/standalone.hpp>
#include <fulmen/strategies/single_device.hpp>
#include <fulmen/trainer.hpp>
#include <fulmen/tuning/lr_find.hpp>
