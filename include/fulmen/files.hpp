#pragma once

// Data from NumPy's files and CSV files. `read_npz` needs libzip, and `read_csv` needs Arrow.

#include <fulmen/base/requirements.hpp>

#include <fulmen/data/shard_loader.hpp>
#include <fulmen/io/csv/table.hpp>
#include <fulmen/io/npy.hpp>
#include <fulmen/io/npz.hpp>
