#pragma once

// Optimizers and learning-rate schedules.

#include <fulmen/base/requirements.hpp>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/adam.hpp>
#include <fulmen/optim/any_optimizer.hpp>
#include <fulmen/optim/any_schedule.hpp>
#include <fulmen/optim/handover.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/optim/muon.hpp>
#include <fulmen/optim/polyak.hpp>
#include <fulmen/optim/rows.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/optim/schedules/cosine.hpp>
#include <fulmen/optim/schedules/decay.hpp>
#include <fulmen/optim/schedules/lambda.hpp>
#include <fulmen/optim/schedules/one_cycle.hpp>
#include <fulmen/optim/schedules/plateau.hpp>
#include <fulmen/optim/sgd.hpp>
#include <fulmen/tensor/backward.hpp>
