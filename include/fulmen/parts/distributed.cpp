// The compiled part of <fulmen/distributed.hpp> and <fulmen/mpi.hpp>.

#include <fulmen/base/requirements.hpp>

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/comm/c10d_backend.cpp>
#include <fulmen/comm/cluster.cpp>
#include <fulmen/comm/collectives.cpp>
#include <fulmen/comm/gloo.cpp>
#include <fulmen/comm/launch.cpp>
#include <fulmen/policies/distributed/data_parallel/gathering.cpp>
#include <fulmen/policies/distributed/data_parallel/mirror.cpp>
#include <fulmen/policies/distributed/data_parallel/replicas.cpp>
#include <fulmen/policies/distributed/gradient_bucket.cpp>
#include <fulmen/policies/distributed/sync_batch_norm.cpp>
#include <fulmen/policies/distributed/weight_sync.cpp>
// NOLINTEND(bugprone-suspicious-include)
