#pragma once

// Several devices, processes and machines. `Mpi` needs an MPI library, so it stays in <fulmen/mpi.hpp>.

#include <fulmen/core/requirements.hpp>

#include <fulmen/distributed/c10d_backend.hpp>
#include <fulmen/distributed/gloo.hpp>
#include <fulmen/distributed/launch.hpp>
#include <fulmen/fulmen.hpp>
#include <fulmen/strategies/data_parallel.hpp>
#include <fulmen/strategies/ddp.hpp>
