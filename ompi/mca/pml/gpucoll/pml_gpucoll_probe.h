/*
 * A probe has to tell a message's true length, so it reads one of a notice's length. That takes it
 * out of the PML's matching, and to keep MPI's order all earlier ones of its sender go with it.
 * Those wait in lists, which probes and receives search first.
 */
#ifndef MCA_PML_GPUCOLL_PROBE_H
#define MCA_PML_GPUCOLL_PROBE_H

#include "ompi/mca/pml/gpucoll/pml_gpucoll.h"

#include "ompi/message/message.h"

/* A matched message that is ours, and not the PML's. OBJ_RELEASE frees it. */
typedef struct mca_pml_gpucoll_message {
    ompi_message_t super;
    ompi_status_public_t status; /* as the PML gave it */
    ompi_message_t *stock;       /* NULL once it has been read */
    mca_pml_gpucoll_notice_t contents;
} mca_pml_gpucoll_message_t;

OBJ_CLASS_DECLARATION(mca_pml_gpucoll_message_t);

extern opal_list_t mca_pml_gpucoll_probed; /* a list for each sender that has any */
/* Under threads, it covers searching the lists together with matching in the PML. */
extern opal_recursive_mutex_t mca_pml_gpucoll_matching_lock;

void mca_pml_gpucoll_probes_open(void);
void mca_pml_gpucoll_probes_close(void);

/* Takes the first match out of the lists. Needs the lock. */
mca_pml_gpucoll_message_t *mca_pml_gpucoll_take_probed(int rank, int tag,
                                                       const ompi_communicator_t *comm);

/* Whether a message with that status and those first bytes is one. */
static inline bool mca_pml_gpucoll_is_notice(const mca_pml_gpucoll_notice_t *contents,
                                             const ompi_status_public_t *status,
                                             ompi_communicator_t *comm)
{
    return status->_ucount == MCA_PML_GPUCOLL_NOTICE_BYTES &&
           contents->magic == MCA_PML_GPUCOLL_MAGIC &&
           mca_pml_gpucoll_peer(comm, status->MPI_SOURCE)->takes_notices;
}

#endif
