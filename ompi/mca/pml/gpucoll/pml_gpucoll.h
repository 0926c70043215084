/*
 * The site's PML carries all host data and does all matching. A message whose data gpucoll moves
 * goes through it as a notice: 61 bytes with a descriptor, on the program's communicator and tag.
 * Any receive may get one, so each leaves room for that, and looks at what has come.
 */
#ifndef MCA_PML_GPUCOLL_H
#define MCA_PML_GPUCOLL_H

#include "ompi/mca/common/gpucoll/common_gpucoll_buffer.h"

#include <string.h>

#include "ompi/mca/pml/pml.h"

/* The selected PML's own entries. */
extern mca_pml_base_module_t mca_pml_gpucoll_stock;

/* Notices. */

/* Few messages have this length. A receive's type may split an element in its last 32 bytes. */
enum { MCA_PML_GPUCOLL_NOTICE_BYTES = 61 };

#define MCA_PML_GPUCOLL_MAGIC UINT64_C(0xd3a17c0119b5e64f)

typedef union mca_pml_gpucoll_notice {
    char bytes[MCA_PML_GPUCOLL_NOTICE_BYTES];
    struct __attribute__((packed)) {
        uint64_t magic;
        gpucoll_p2p_descriptor_t descriptor;
    };
} mca_pml_gpucoll_notice_t;

/* Peers. */

typedef struct mca_pml_gpucoll_peer {
    gpucoll_p2p_peer_t super;
    bool takes_notices; /* and may send them. Its own data then never looks like one. */
    bool is_left_to_open_mpi;
    const char *why_staged; /* for the report */
} mca_pml_gpucoll_peer_t;

/* What a process publishes: these bits, and above them what two have to share. */
enum { MCA_PML_GPUCOLL_IS_ON = 1, MCA_PML_GPUCOLL_CROSSES_NODES = 2 };

void mca_pml_gpucoll_peers_open(uint64_t published);
/* Valid until they are closed. Safe on any thread. */
mca_pml_gpucoll_peer_t *mca_pml_gpucoll_peer(ompi_communicator_t *comm, int rank);
void mca_pml_gpucoll_peers_close(void);

/* Calls. */

typedef struct mca_pml_gpucoll_arguments {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    int rank;
    int tag;
    ompi_communicator_t *comm;
    bool sends;
    mca_pml_base_send_mode_t mode;
} mca_pml_gpucoll_arguments_t;

/* Open MPI's own collectives, and ours, come with host buffers. */
static inline bool mca_pml_gpucoll_is_reserved(int tag)
{
    return tag < 0 && tag != MPI_ANY_TAG;
}

/* pml_gpucoll_head.c: between a host buffer and a copy of its first bytes of data. */
void mca_pml_gpucoll_copy_gapped_head(const mca_pml_gpucoll_arguments_t *arguments, void *head,
                                      size_t bytes, bool to_head);

static inline void mca_pml_gpucoll_copy_head(const mca_pml_gpucoll_arguments_t *arguments,
                                             void *head, size_t bytes, bool to_head)
{
    const opal_datatype_t *type = &arguments->type->super;
    char *first = (char *)arguments->buffer + type->true_lb;

    if (!opal_datatype_is_contiguous_memory_layout(type, (int32_t)(arguments->count > 1) + 1)) {
        mca_pml_gpucoll_copy_gapped_head(arguments, head, bytes, to_head);
    } else if (bytes > 0) {
        memcpy(to_head ? head : first, to_head ? first : head, bytes);
    }
}

/* The PML's entries, by the file that has them. */

int mca_pml_gpucoll_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                         mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int mca_pml_gpucoll_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                          int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                          ompi_request_t **request);
int mca_pml_gpucoll_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                               int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                               ompi_request_t **request);

int mca_pml_gpucoll_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, ompi_status_public_t *status);
int mca_pml_gpucoll_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                          ompi_communicator_t *comm, ompi_request_t **request);
int mca_pml_gpucoll_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                               ompi_communicator_t *comm, ompi_request_t **request);
int mca_pml_gpucoll_mrecv(void *buffer, size_t count, ompi_datatype_t *type,
                          struct ompi_message_t **message, ompi_status_public_t *status);
int mca_pml_gpucoll_imrecv(void *buffer, size_t count, ompi_datatype_t *type,
                           struct ompi_message_t **message, ompi_request_t **request);

int mca_pml_gpucoll_probe(int rank, int tag, ompi_communicator_t *comm,
                          ompi_status_public_t *status);
int mca_pml_gpucoll_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
                           ompi_status_public_t *status);
int mca_pml_gpucoll_mprobe(int rank, int tag, ompi_communicator_t *comm,
                           struct ompi_message_t **message, ompi_status_public_t *status);
int mca_pml_gpucoll_improbe(int rank, int tag, ompi_communicator_t *comm, int *found,
                            struct ompi_message_t **message, ompi_status_public_t *status);

#endif
