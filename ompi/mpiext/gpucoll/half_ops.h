/* Lets the coll component tell our ops from other user-defined ones. Not installed. */
#ifndef MPIEXT_GPUCOLL_HALF_OPS_H
#define MPIEXT_GPUCOLL_HALF_OPS_H

#include <mpi.h>

#include "kernels/reduction.h"

/* All zero for any other function. */
__attribute__((visibility("default"))) gpucoll_reduction_t
gpucoll_half_reduction_of(MPI_User_function *function);

#endif
