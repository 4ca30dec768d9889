#pragma once

// Data from NumPy's files and CSV files. It needs Arrow.

#include <fulmen/base/requirements.hpp>

#include <fulmen/data/shard_loader.hpp>
#include <fulmen/formats/csv/table.hpp>
#include <fulmen/formats/numpy/arrays.hpp>
