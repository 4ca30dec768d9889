#pragma once

// Every metric.

#include <fulmen/base/requirements.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/accuracy.hpp>
#include <fulmen/metrics/auroc.hpp>
#include <fulmen/metrics/classification.hpp>
#include <fulmen/metrics/mean.hpp>
#include <fulmen/metrics/perplexity.hpp>
#include <fulmen/metrics/regression.hpp>
