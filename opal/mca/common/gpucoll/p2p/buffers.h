/*
 * The driver takes longer to describe a buffer than the rest of a send takes, and a row of messages
 * mostly lies in a few allocations. None of those can be freed while the program has an op pending
 * there, so each thread remembers its latest until any op is handed back.
 */
#ifndef GPUCOLL_P2P_BUFFERS_H
#define GPUCOLL_P2P_BUFFERS_H

#include "opal/mca/common/gpucoll/p2p/p2p.h"

/* As the op begins, under the lock of pending.h. */
void gpucoll_p2p_remember_buffer(const gpucoll_p2p_op_t *op);

#endif
