#pragma once

// Several devices, processes and machines. `Mpi` needs an MPI library, so it stays in <fulmen/mpi.hpp>.

#include <fulmen/base/requirements.hpp>

#include <fulmen/comm/c10d_backend.hpp>
#include <fulmen/comm/gloo.hpp>
#include <fulmen/comm/launch.hpp>
#include <fulmen/comm/nccl.hpp>
#include <fulmen/fulmen.hpp>
#include <fulmen/policies/distributed/data_parallel.hpp>
#include <fulmen/policies/distributed/ddp.hpp>
#include <fulmen/policies/distributed/sharded.hpp>
#include <fulmen/policies/distributed/sync_batch_norm.hpp>
