#pragma once

// `lr_find`.

#include <fulmen/core/requirements.hpp>

#include <fulmen/tuning/lr_find.hpp>
