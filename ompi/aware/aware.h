/*
 * libgpucoll-aware wraps the MPI calls that touch a buffer before any component sees it. Most of
 * them are staged: Open MPI's own function runs on a host copy. While the point-to-point layer is
 * off, every call is passed on as it is.
 */
#ifndef GPUCOLL_AWARE_AWARE_H
#define GPUCOLL_AWARE_AWARE_H

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include "ompi/file/file.h"

#include "ompi/aware/chain.h"
#include "opal/mca/common/gpucoll/pack/pack.h"

/* call.c */

typedef struct gpucoll_aware_call {
    const char *name;
    const char *operation; /* in the report */
    /* Whose error handler applies. The external packs have neither. */
    ompi_communicator_t *comm;
    ompi_file_t *file;
} gpucoll_aware_call_t;

/* Shows a failure, and returns its class. */
int gpucoll_aware_show(const gpucoll_aware_call_t *call, gpucoll_status_t status);
/* Calls the error handler, unless it is MPI_SUCCESS, and returns it. */
int gpucoll_aware_raise(const gpucoll_aware_call_t *call, int error);
void gpucoll_aware_report(const gpucoll_aware_call_t *call, const char *algorithm, uint64_t bytes);

/* buffer.c */

typedef struct gpucoll_aware_data {
    void *address;
    int64_t count;
    ompi_datatype_t *type;
} gpucoll_aware_data_t;

/* False too for a count or a type that Open MPI will refuse. */
static inline bool gpucoll_aware_has_bytes(const gpucoll_aware_data_t *data)
{
    return data->count > 0 && data->type != NULL && ompi_datatype_is_committed(data->type) &&
           data->type->super.size > 0;
}

/* Quick, and flattens nothing. */
bool gpucoll_aware_may_be_on_gpu(const gpucoll_aware_data_t *data);
/* As gpucoll_pack_prepare. */
gpucoll_status_t gpucoll_aware_prepare(const gpucoll_aware_data_t *data,
                                       gpucoll_pack_buffer_t *buffer);

/* staging.c */

typedef struct gpucoll_aware_staging {
    gpucoll_aware_call_t call;
    int error; /* of making it, which has been shown */

    /* Private. */
    bool is_output;
    gpucoll_pack_buffer_t buffer;
    ompi_datatype_t *type; /* the program's, which owns the layout */
    ompi_datatype_t *dense;
    void *copy;
} gpucoll_aware_staging_t;

/*
 * NULL if the data is in host memory. Otherwise `data` is changed to name a host copy, or after an
 * error to name no elements. The call's handle must be valid.
 */
gpucoll_aware_staging_t *gpucoll_aware_stage(const gpucoll_aware_call_t *call,
                                             gpucoll_aware_data_t *data, bool is_output);
/* Copies an output back and frees the staging. Returns its error, which is yet to be raised. */
int gpucoll_aware_unstage(gpucoll_aware_staging_t *staging);
/* The same for a staging or NULL, after Open MPI has returned `error`. Returns the call's result.
 */
int gpucoll_aware_finish(gpucoll_aware_staging_t *staging, int error);

/* request.c */

/* As gpucoll_aware_finish, but if a request was made it is replaced by one that unstages. */
int gpucoll_aware_finish_later(gpucoll_aware_staging_t *staging, int error, MPI_Request *request);
void gpucoll_aware_close_requests(void);

#endif
