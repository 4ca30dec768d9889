/* Training from C on several processes. A program that includes this must link an MPI library. */
#include <fulmen/c_api/create_mpi.h>
