#pragma once

// Every metric.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/classification.hpp>
#include <fulmen/metrics/regression.hpp>
