#pragma once

// `lr_find`.

#include <fulmen/tuning/lr_find.hpp>
