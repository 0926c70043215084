/*
 * Messages that have no slot, as between nodes. A receive asks for its message by name once it is
 * ready. Once the send is too, it answers, and both post a transfer, so these match in the order of
 * the answers. One thread calls these at a time, under no lock that a callback of Open MPI's takes.
 */
#ifndef GPUCOLL_P2P_REMOTE_H
#define GPUCOLL_P2P_REMOTE_H

#include "opal/mca/common/gpucoll/p2p/p2p.h"

/* Only inside an MPI call. The op's block must be ready. */
void gpucoll_p2p_remote_post(gpucoll_p2p_op_t *op, const gpucoll_p2p_settings_t *settings);
/* Adds those that are over to the list, and returns whether anything happened. */
bool gpucoll_p2p_remote_progress(bool inside_mpi, gpucoll_p2p_list_t *over);
/* Fails all that are posted, with the latest explanation. */
void gpucoll_p2p_remote_abort(gpucoll_status_t status);
/* Forgets what the program has left unfinished, which Open MPI may still point to. */
void gpucoll_p2p_remote_close(void);

#endif
