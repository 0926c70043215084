/* Drives the ops that have started, and hands them back. */
#ifndef GPUCOLL_P2P_PROGRESS_H
#define GPUCOLL_P2P_PROGRESS_H

#include "opal/mca/common/gpucoll/base/progress.h"
#include "opal/mca/common/gpucoll/p2p/p2p.h"

/* Held while any op is pending. */
extern gpucoll_source_t gpucoll_p2p_source;

/* These take over an op that has begun, and need the lock of pending.h. The second ends it. */
void gpucoll_p2p_progress_add(gpucoll_p2p_op_t *op);
void gpucoll_p2p_progress_skip(gpucoll_p2p_op_t *op);

/* One round for a caller that waits for that op. It takes the lock, and calls no MPI. */
void gpucoll_p2p_progress_staged(gpucoll_p2p_op_t *op);

/* Forgets what the program has left unfinished. */
void gpucoll_p2p_progress_close(void);

#endif
