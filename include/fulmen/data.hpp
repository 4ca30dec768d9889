#pragma once

// Loaders, generators and splits.

#include <fulmen/core/requirements.hpp>

#include <fulmen/core/batch.hpp>
#include <fulmen/core/random.hpp>
#include <fulmen/data/data_loader.hpp>
#include <fulmen/data/generate.hpp>
#include <fulmen/data/random_split.hpp>
#include <fulmen/data/source.hpp>
#include <fulmen/data/tensor_loader.hpp>
