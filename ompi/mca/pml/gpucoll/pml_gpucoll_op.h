/* A request's op: where its buffer lies, its names, and what is said at its end. */
#ifndef MCA_PML_GPUCOLL_OP_H
#define MCA_PML_GPUCOLL_OP_H

#include "ompi/mca/pml/gpucoll/pml_gpucoll_request.h"

/* Sets `is_on_gpu`, and for GPU memory the op's block. It shows an error, and returns its class. */
int mca_pml_gpucoll_locate(mca_pml_gpucoll_request_t *request);
/* The same without a start, for a persistent request. It frees one that fails, and takes NULL. */
int mca_pml_gpucoll_init(mca_pml_gpucoll_request_t *request, ompi_request_t **made);
/* Shows a lack of host memory, and returns its class. */
int mca_pml_gpucoll_lack_memory(const mca_pml_gpucoll_request_t *request);

/* After locating. The op is a part of the request until it is concluded. */
void mca_pml_gpucoll_begin_op(mca_pml_gpucoll_request_t *request, const gpucoll_context_t *marked);
/* An op's `finished`: it counts the call, or turns its failure into a message and an MPI error. */
void mca_pml_gpucoll_conclude_op(gpucoll_p2p_op_t *op);

/* Ends an op that only reports, since Open MPI has had the GPU buffer itself. */
mca_pml_gpucoll_arrival_t mca_pml_gpucoll_take_status;

#endif
