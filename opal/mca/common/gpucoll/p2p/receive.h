/* The receiver's end of a message on a node. It needs the lock of pending.h. */
#ifndef GPUCOLL_P2P_RECEIVE_H
#define GPUCOLL_P2P_RECEIVE_H

#include "opal/mca/common/gpucoll/p2p/p2p.h"

/* First of all. If it cannot, the op fails. */
void gpucoll_p2p_find_slot(gpucoll_p2p_op_t *op);
/* Returns whether it is over. It takes as much as its block has room for. */
bool gpucoll_p2p_advance_receive(gpucoll_p2p_op_t *op);

#endif
