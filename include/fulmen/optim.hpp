#pragma once

// Optimizers and learning-rate schedules.

#include <fulmen/base/requirements.hpp>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/choices.hpp>
#include <fulmen/optim/handover.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/optim/plateau.hpp>
#include <fulmen/optim/polyak.hpp>
#include <fulmen/optim/rows.hpp>
#include <fulmen/optim/schedule.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/optim/schedules.hpp>
#include <fulmen/tensor/backward.hpp>
