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

/*
 * Signals. A window has counters at each rank, and a counter rises by one once the data of the
 * operation, and of all earlier ones from that origin on that window, is visible there. A window
 * that is host memory on all ranks has them only if it was made with gpucoll_signal=true.
 */

/* Collective. All counters start again from 0. A window has one at creation. */
int MPIX_Win_set_num_notify(MPI_Win win, MPI_Info info, int num);

/* These four need an access epoch. A get's signal tells the target that its data has been read. */
int MPIX_Put_notify(const void *origin, int count, MPI_Datatype type, int rank, MPI_Aint disp,
                    int target_count, MPI_Datatype target_type, int index, MPI_Win win);
int MPIX_Get_notify(void *origin, int count, MPI_Datatype type, int rank, MPI_Aint disp,
                    int target_count, MPI_Datatype target_type, int index, MPI_Win win);
int MPIX_Accumulate_notify(const void *origin, int count, MPI_Datatype type, int rank,
                           MPI_Aint disp, int target_count, MPI_Datatype target_type, MPI_Op op,
                           int index, MPI_Win win);
int MPIX_Win_notify(int rank, int index, MPI_Win win);

/* The signals from all origins since the last reset. */
int MPIX_Win_get_notify_value(MPI_Win win, int index, MPI_Count *value);
int MPIX_Win_reset_notify_value(MPI_Win win, int index, MPI_Count *value);

/* Waits for counts[i] signals from ranks[i], beyond those that earlier waits and resets took. */
int MPIX_Win_wait_notify(int n, const int ranks[], const int counts[], int index, MPI_Win win);

#ifdef __cplusplus
}
#endif

#endif
