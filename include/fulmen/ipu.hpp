#pragma once

// `Ipu`, `EmulatedIpu`, `IpuStrategy`, `IpuPrecision` and `ipu::Options`.

#include <fulmen/base/requirements.hpp>

#include <fulmen/fulmen.hpp>
#include <fulmen/policies/ipu/accelerator.hpp>
#include <fulmen/policies/ipu/options.hpp>
#include <fulmen/policies/ipu/precision.hpp>
#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/policies/ipu/strategy.hpp>
