#pragma once

// `MlflowLogger`. It needs libcurl.

#include <fulmen/base/requirements.hpp>

#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/loggers/mlflow/logger.hpp>
