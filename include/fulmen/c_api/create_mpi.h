#ifndef FULMEN_C_MPI_H
#define FULMEN_C_MPI_H

#include <mpi.h>

#include <fulmen/c_api/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As fulmen_create, but all ranks of the communicator train one model, each on its own batches. They must make the same
   calls in the same order, but for fulmen_predict, and finish before MPI_Finalize. */
int fulmen_create_on(const char* config, MPI_Comm communicator, fulmen_trainer** trainer);

/* The same for a communicator of Fortran's. */
int fulmen_create_on_fortran(const char* config, MPI_Fint communicator, fulmen_trainer** trainer);

#ifdef __cplusplus
}
#endif

#endif
