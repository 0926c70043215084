/* How this process and each other one exchange messages. Both ends come to the same answer. */
#include "ompi/mca/pml/gpucoll/pml_gpucoll.h"

#include <stdlib.h>

#include "ompi/proc/proc.h"

#include "opal/mca/common/gpucoll/memory/wire.h"

static uint64_t own;
static _Atomic(mca_pml_gpucoll_peer_t *) *peers; /* by rank in the job */
static size_t peer_count;
static mca_pml_gpucoll_peer_t of_another_job;

static void describe(mca_pml_gpucoll_peer_t *peer, uint64_t published, bool is_near)
{
    const bool is_alike =
        (published | MCA_PML_GPUCOLL_CROSSES_NODES) == (own | MCA_PML_GPUCOLL_CROSSES_NODES);

    peer->takes_notices =
        is_alike && (is_near || (published & own & MCA_PML_GPUCOLL_CROSSES_NODES) != 0);
    peer->is_left_to_open_mpi =
        !peer->takes_notices && !is_near && (own & MCA_PML_GPUCOLL_CROSSES_NODES) == 0;
    if (!peer->takes_notices) {
        peer->why_staged = "the peer lacks gpucoll or differs";
    } else {
        peer->why_staged = peer->super.process != 0 ? "too many are pending" : "short";
    }
}

void mca_pml_gpucoll_peers_open(uint64_t published)
{
    own = published;
    peer_count = ompi_process_info.num_procs;
    peers = gpucoll_vital_calloc(peer_count, sizeof *peers);
    describe(&of_another_job, 0, false);
}

/* Processes of a node that cannot reach each other's sockets share no outbox either. */
GPUCOLL_OUT_OF_LINE static mca_pml_gpucoll_peer_t *meet(ompi_group_t *group, int rank, size_t place)
{
    mca_pml_gpucoll_peer_t *peer = gpucoll_vital_calloc(1, sizeof *peer);
    mca_pml_gpucoll_peer_t *known = NULL;
    gpucoll_process_t process;
    bool is_near;
    const uint64_t published = mca_common_gpucoll_messages_of(group, rank, &is_near, &process);

    if (process != 0 && gpucoll_wire_self != 0 && gpucoll_wire_check(process, rank) == GPUCOLL_OK) {
        peer->super.process = process;
    }
    describe(peer, published, is_near);
    if (!atomic_compare_exchange_strong(&peers[place], &known, peer)) {
        free(peer);
        return known;
    }
    return peer;
}

mca_pml_gpucoll_peer_t *mca_pml_gpucoll_peer(ompi_communicator_t *comm, int rank)
{
    const opal_process_name_t name = ompi_group_get_proc_name(comm->c_remote_group, rank);

    if (name.jobid != OPAL_PROC_MY_NAME.jobid || name.vpid >= peer_count) {
        return &of_another_job;
    }
    mca_pml_gpucoll_peer_t *peer = peers[name.vpid];

    return peer != NULL ? peer : meet(comm->c_remote_group, rank, name.vpid);
}

void mca_pml_gpucoll_peers_close(void)
{
    for (size_t i = 0; i < peer_count; i++) {
        free(peers[i]);
    }
    free((void *)peers);
}
