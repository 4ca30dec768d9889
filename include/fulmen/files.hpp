#pragma once

// Data from NumPy's files and CSV files. `read_npz` needs libzip, and `read_csv` needs Arrow.

#include <fulmen/base/requirements.hpp>

#include <fulmen/data/shard_loader.hpp>
#include <fulmen/formats/csv/table.hpp>
#include <fulmen/formats/numpy/npy.hpp>
#include <fulmen/formats/numpy/npz.hpp>
