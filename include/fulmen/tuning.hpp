#pragma once

// `lr_find` and `find_batch_size`.

#include <fulmen/base/requirements.hpp>

#include <fulmen/trainer.hpp>
#include <fulmen/tuning/find_batch_size.hpp>
#include <fulmen/tuning/lr_find.hpp>
