#include <fulmen/c_api/create_mpi.h>
#include <fulmen/c_api/ready_made.hpp>
#include <fulmen/comm/mpi.hpp>
#include <fulmen/policies/distributed/ddp.hpp>
#include <fulmen/protocol/stack.hpp>

int fulmen_create_on(const char* config, MPI_Comm communicator, fulmen_trainer** trainer) {
  using namespace fulmen;
  return fulmen::detail::create_handle_from(trainer, [&] {
    const DdpOptions own_batches{.shard_evaluation_data = false, .shard_training_data = false};
    return fulmen::detail::ready_made_run(config, Stack{Compiled{}, Ddp{Mpi{communicator}, own_batches}});
  });
}

int fulmen_create_on_fortran(const char* config, MPI_Fint communicator, fulmen_trainer** trainer) {
  int is_initialized = 0;
  MPI_Initialized(&is_initialized);
  return fulmen_create_on(config, is_initialized != 0 ? MPI_Comm_f2c(communicator) : MPI_COMM_NULL, trainer);
}
