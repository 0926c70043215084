/* gpucoll's additions to MPI. Link with `pkg-config --cflags --libs gpucoll`. */
#ifndef MPI_EXT_GPUCOLL_H
#define MPI_EXT_GPUCOLL_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MPIX_FLOAT16_FORMAT = 1, /* IEEE 754 binary16 */
    MPIX_BFLOAT16_FORMAT = 2
};

/*
 * Makes the op that does `base`, which is MPI_SUM, MPI_MIN or MPI_MAX, on 16-bit floats. Pass them
 * as MPI_UINT16_T, in host or GPU memory, and free the op with MPI_Op_free. Returns MPI_ERR_OP for
 * another base and MPI_ERR_ARG for an unknown format, without calling an error handler.
 */
int MPIX_Op_create_half(MPI_Op base, int format, MPI_Op *op);

#ifdef __cplusplus
}
#endif

#endif
