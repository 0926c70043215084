/* The sender's end of a message on a node. All but the first need the lock of pending.h. */
#ifndef GPUCOLL_P2P_SEND_H
#define GPUCOLL_P2P_SEND_H

#include "opal/mca/common/gpucoll/p2p/p2p.h"

/* Whether its receiver may read the program's buffer itself. */
void gpucoll_p2p_decide_loan(gpucoll_p2p_op_t *op);
/* As gpucoll_p2p_offer. */
bool gpucoll_p2p_lease_slot(gpucoll_p2p_op_t *op, bool outlasts,
                            gpucoll_p2p_descriptor_t *descriptor);
/* Gives the slot back, if no descriptor of it has left. */
void gpucoll_p2p_return_slot(gpucoll_p2p_op_t *op);

/* Returns whether it is over. */
bool gpucoll_p2p_advance_send(gpucoll_p2p_op_t *op, int64_t now_ns);
/* If it can only wait for its receiver, it asks to be notified of that one's coming. */
bool gpucoll_p2p_try_to_park(gpucoll_p2p_op_t *op);

#endif
