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

/* One round for those of this node, which calls nothing of Open MPI's. It takes the lock. */
void gpucoll_p2p_progress_near(void);

/* Forgets what the program has left unfinished. */
void gpucoll_p2p_progress_close(void);

#endif
