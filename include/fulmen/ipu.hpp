#pragma once

// `Ipu`, `EmulatedIpu`, `IpuStrategy`, `IpuPrecision` and `ipu::Options`.

#include <fulmen/core/requirements.hpp>

#include <fulmen/fulmen.hpp>
#include <fulmen/ipu/accelerator.hpp>
#include <fulmen/ipu/options.hpp>
#include <fulmen/ipu/precision.hpp>
#include <fulmen/ipu/stage_model.hpp>
#include <fulmen/ipu/strategy.hpp>
