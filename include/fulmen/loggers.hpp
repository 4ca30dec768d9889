#pragma once

// `CsvLogger` and `TensorBoardLogger`.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/loggers/csv_logger.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>
