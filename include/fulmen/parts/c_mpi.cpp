// The compiled part of <fulmen/c_mpi.h>, beside c.cpp and distributed.cpp. Without MPI it is empty.

#include <fulmen/base/requirements.hpp>

#if __has_include(<mpi.h>)
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/c_api/create_mpi.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
