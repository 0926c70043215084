/*
 * The request of a staged nonblocking call. It completes after Open MPI's, once the output is back
 * on the GPU. Open MPI's is polled: a callback put on a running request would race with its end.
 */
#include "ompi/aware/aware.h"

#include <pthread.h>
#include <sys/queue.h>

#include "ompi/request/request.h"

#include "opal/mca/common/gpucoll/base/progress.h"

typedef struct staged_request {
    ompi_request_t super;
    LIST_ENTRY(staged_request) link;
    ompi_request_t *stock; /* NULL once it is over */
    gpucoll_aware_staging_t *staging;
} staged_request_t;

static OBJ_CLASS_INSTANCE(staged_request_t, ompi_request_t, NULL, NULL);

static gpucoll_source_state_t poll_requests(gpucoll_poll_mode_t mode);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, staged_request) pending; /* holds a reference to each */
static gpucoll_source_t source = {.poll = poll_requests};

static void complete(staged_request_t *request)
{
    ompi_status_public_t *status = &request->super.req_status;
    const int error = ompi_request_wait(&request->stock, status);

    /* Waiting does not free one that has failed. */
    if (request->stock != MPI_REQUEST_NULL) {
        ompi_request_free(&request->stock);
    }
    request->stock = NULL;
    const int own = gpucoll_aware_unstage(request->staging);

    status->MPI_ERROR = error != MPI_SUCCESS ? error : own;
    LIST_REMOVE(request, link);
    gpucoll_source_release(&source);
    ompi_request_complete(&request->super, true);
    OBJ_RELEASE(request);
}

static gpucoll_source_state_t poll_requests(gpucoll_poll_mode_t mode)
{
    gpucoll_source_state_t state = GPUCOLL_SOURCE_PENDING;

    (void)mode;
    if (pthread_mutex_trylock(&lock) != 0) {
        return state;
    }
    for (staged_request_t *request = LIST_FIRST(&pending), *next; request != NULL; request = next) {
        next = LIST_NEXT(request, link);
        if (REQUEST_COMPLETE(request->stock)) {
            complete(request);
            state = GPUCOLL_SOURCE_ACTIVE;
        }
    }
    pthread_mutex_unlock(&lock);
    return state;
}

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *super, int is_complete)
{
    const staged_request_t *request = (staged_request_t *)super;

    (void)is_complete;
    pthread_mutex_lock(&lock);
    const int error = request->stock != NULL ? ompi_request_cancel(request->stock) : OMPI_SUCCESS;
    pthread_mutex_unlock(&lock);

    return error;
}

int gpucoll_aware_finish_later(gpucoll_aware_staging_t *staging, int error, MPI_Request *request)
{
    if (staging == NULL || error != MPI_SUCCESS) {
        return gpucoll_aware_finish(staging, error);
    }
    staged_request_t *staged = mca_common_gpucoll_new(OBJ_CLASS(staged_request_t));
    ompi_request_t *super = &staged->super;

    if (staging->call.file != NULL) {
        mca_common_gpucoll_request_init(super, OMPI_REQUEST_IO, false);
        super->req_mpi_object.file = staging->call.file;
    } else {
        mca_common_gpucoll_request_init(super, OMPI_REQUEST_PML, false);
        super->req_mpi_object.comm = staging->call.comm;
    }
    super->req_state = OMPI_REQUEST_ACTIVE;
    super->req_free = free_request;
    super->req_cancel = cancel_request;
    staged->stock = *request;
    staged->staging = staging;
    OBJ_RETAIN(staged);
    *request = super;

    while (gpucoll_source_register(&source) != GPUCOLL_OK) {
        gpucoll_reserve_spend();
    }
    gpucoll_source_hold(&source);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&pending, staged, link);
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

/* Those that are left were freed by the program, and what they refer to is gone. */
void gpucoll_aware_close_requests(void)
{
    while (gpucoll_source_is_held(&source)) {
        gpucoll_source_release(&source);
    }
    LIST_INIT(&pending);
    gpucoll_source_stop(&source);
}
