/*
 * The request that the program gets in place of the PML's, whose callback Open MPI's own callers
 * would overwrite. It is complete once its parts are: the stock request, and the op that moves the
 * data. A persistent one makes both anew at each start.
 */
#ifndef MCA_PML_GPUCOLL_REQUEST_H
#define MCA_PML_GPUCOLL_REQUEST_H

#include "ompi/mca/pml/gpucoll/pml_gpucoll.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"

typedef struct mca_pml_gpucoll_request mca_pml_gpucoll_request_t;

/* Returns an MPI error for the call. `marked` is for gpucoll_p2p_begin. */
typedef int mca_pml_gpucoll_start_t(mca_pml_gpucoll_request_t *request,
                                    const gpucoll_context_t *marked);

/* It may run inside the PML, on any thread that is in an MPI call. */
typedef void mca_pml_gpucoll_arrival_t(mca_pml_gpucoll_request_t *request,
                                       const ompi_status_public_t *status);

typedef enum mca_pml_gpucoll_form {
    MCA_PML_GPUCOLL_BLOCKING,
    MCA_PML_GPUCOLL_NONBLOCKING,
    MCA_PML_GPUCOLL_PERSISTENT,
    MCA_PML_GPUCOLL_FORMS,
} mca_pml_gpucoll_form_t;

struct mca_pml_gpucoll_request {
    ompi_request_t super;
    mca_pml_gpucoll_arguments_t arguments;
    mca_pml_gpucoll_form_t form;
    mca_pml_gpucoll_start_t *start;

    struct mca_pml_gpucoll_message *matched; /* that a receive is for, if any */

    /* Of the latest start. */
    bool is_on_gpu;
    bool has_op;
    mca_pml_gpucoll_bounce_t *bounce;   /* given back as it completes */
    mca_pml_gpucoll_request_t *carrier; /* sends what this one stages */
    const gpucoll_path_t *path;         /* if not the op's own */
    mca_pml_gpucoll_notice_t notice;

    /* Private. */
    ompi_request_t *stock;
    mca_pml_gpucoll_arrival_t *arrival;
    TAILQ_ENTRY(mca_pml_gpucoll_request) in_watched;
    bool is_watched;
    atomic_bool is_in_wait;
    atomic_int parts;
    atomic_int references;

    gpucoll_p2p_op_t op;
};

static inline mca_pml_gpucoll_request_t *mca_pml_gpucoll_request_of(gpucoll_p2p_op_t *op)
{
    return (mca_pml_gpucoll_request_t *)((char *)op - offsetof(mca_pml_gpucoll_request_t, op));
}

void mca_pml_gpucoll_requests_open(void);
void mca_pml_gpucoll_requests_close(void);

/* Inactive. NULL without memory. */
mca_pml_gpucoll_request_t *
mca_pml_gpucoll_request_create(const mca_pml_gpucoll_arguments_t *arguments,
                               mca_pml_gpucoll_form_t form, mca_pml_gpucoll_start_t *start);
/* Starts it, and frees it if that fails. Also takes NULL. */
int mca_pml_gpucoll_request_post(mca_pml_gpucoll_request_t *request, ompi_request_t **posted);
/* Waits for one that was posted, and frees it. */
int mca_pml_gpucoll_request_finish(ompi_request_t *request, ompi_status_public_t *status);
/* The PML's entry: starts persistent requests, ours or not. */
int mca_pml_gpucoll_start(size_t count, ompi_request_t **requests);

/* The entry of `ompi_request_functions`, whose own marks no request unless there are threads. */
int mca_pml_gpucoll_wait(ompi_request_t **request, ompi_status_public_t *status);
extern ompi_request_wait_fn_t mca_pml_gpucoll_stock_wait;
/* As the settings of ops ask. */
bool mca_pml_gpucoll_is_awaited(gpucoll_p2p_op_t *op);

/* A start holds one part until it returns. */
void mca_pml_gpucoll_request_add_part(mca_pml_gpucoll_request_t *request);
void mca_pml_gpucoll_request_end_part(mca_pml_gpucoll_request_t *request);
/* Keeps the first. */
void mca_pml_gpucoll_request_fail(mca_pml_gpucoll_request_t *request, int error);
/* Takes over a stock request as a part, which ends once `arrival` has seen its status. */
void mca_pml_gpucoll_request_follow(mca_pml_gpucoll_request_t *request, ompi_request_t *stock,
                                    mca_pml_gpucoll_arrival_t *arrival);

#endif
