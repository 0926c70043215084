#include "ompi/mca/pml/gpucoll/pml_gpucoll_request.h"

#include <stdlib.h>

#include "opal/mca/common/gpucoll/base/spinlock.h"

typedef mca_pml_gpucoll_request_t request_t;

enum { CHECKED_IN_A_POLL = 4, MOST_SPARE = 1024 };

typedef struct retired {
    struct retired *next;
    ompi_request_t *stock;
} retired_t;

static OBJ_CLASS_INSTANCE(mca_pml_gpucoll_request_t, ompi_request_t, NULL, NULL);

mca_pml_base_module_t mca_pml_gpucoll_stock;
ompi_request_wait_fn_t mca_pml_gpucoll_stock_wait;

/* OPAL's free lists would need a compiler flag for their 16-byte atomics, and never shrink. */
static gpucoll_spinlock_t spare_lock;
static request_t *spare[MOST_SPARE];
static int spare_count;

static gpucoll_spinlock_t lock;
/* Under threads: requests whose stock part has yet to call back. */
static TAILQ_HEAD(, mca_pml_gpucoll_request) watched = TAILQ_HEAD_INITIALIZER(watched);
static retired_t *retired;

static gpucoll_source_state_t poll_stock_requests(gpucoll_poll_mode_t mode);

static gpucoll_source_t source = {.poll = poll_stock_requests};

void mca_pml_gpucoll_requests_open(void)
{
    opal_class_initialize(OBJ_CLASS(mca_pml_gpucoll_request_t));
    while (gpucoll_source_register(&source) != GPUCOLL_OK) {
        gpucoll_reserve_spend();
    }
}

/* The PML has closed, and taken its requests along. */
void mca_pml_gpucoll_requests_close(void)
{
    gpucoll_source_stop(&source);
    while (gpucoll_source_is_held(&source)) {
        gpucoll_source_release(&source);
    }
    for (retired_t *entry; (entry = retired) != NULL; free(entry)) {
        retired = entry->next;
    }
    TAILQ_INIT(&watched);
    while (spare_count > 0) {
        request_t *request = spare[--spare_count];

        OBJ_RELEASE(request);
    }
}

static request_t *take_spare(void)
{
    if (opal_using_threads()) {
        gpucoll_spin_lock(&spare_lock);
    }
    request_t *request = spare_count > 0 ? spare[--spare_count] : NULL;

    gpucoll_spin_unlock(&spare_lock);
    return request;
}

static bool keep_as_spare(request_t *request)
{
    if (opal_using_threads()) {
        gpucoll_spin_lock(&spare_lock);
    }
    const bool has_room = spare_count < MOST_SPARE;

    if (has_room) {
        spare[spare_count++] = request;
    }
    gpucoll_spin_unlock(&spare_lock);
    return has_room;
}

/* Returns the sum. Without threads, it spares the atomic instruction. */
static int add(atomic_int *counter, int amount)
{
    if (opal_using_threads()) {
        return atomic_fetch_add(counter, amount) + amount;
    }
    const int sum = atomic_load_explicit(counter, memory_order_relaxed) + amount;

    atomic_store_explicit(counter, sum, memory_order_relaxed);
    return sum;
}

/* The PML still uses a request while it calls back, so that one is freed by a later poll. */
static void retire(ompi_request_t *stock)
{
    if (stock == NULL) {
        return;
    }
    if (REQUEST_COMPLETE(stock)) {
        ompi_request_free(&stock);
        return;
    }
    retired_t *entry = gpucoll_vital_malloc(sizeof *entry);

    gpucoll_source_hold(&source);
    gpucoll_spin_lock(&lock);
    *entry = (retired_t){retired, stock};
    retired = entry;
    gpucoll_spin_unlock(&lock);
}

static void release(request_t *request)
{
    if (add(&request->references, -1) > 0) {
        return;
    }
    retire(request->stock);
    OMPI_REQUEST_FINI(&request->super);
    if (!ompi_datatype_is_predefined(request->arguments.type)) {
        OBJ_RELEASE(request->arguments.type);
    }
    OBJ_RELEASE(request->arguments.comm);
    if (!keep_as_spare(request)) {
        OBJ_RELEASE(request);
    }
}

static int free_request(ompi_request_t **request)
{
    if (((request_t *)*request)->parts > 0) {
        gpucoll_p2p_forget_buffers();
    }
    release((request_t *)*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* No PML cancels a send, and a notice that has left could not be called back. */
static int cancel_request(ompi_request_t *super, int complete)
{
    const request_t *request = (request_t *)super;

    (void)complete;
    return request->arguments.sends || request->stock == NULL || REQUEST_COMPLETE(request->stock)
               ? OMPI_SUCCESS
               : ompi_request_cancel(request->stock);
}

request_t *mca_pml_gpucoll_request_create(const mca_pml_gpucoll_arguments_t *arguments,
                                          mca_pml_gpucoll_form_t form,
                                          mca_pml_gpucoll_start_t *start)
{
    request_t *request = take_spare();

    if (request == NULL && (request = OBJ_NEW(mca_pml_gpucoll_request_t)) == NULL) {
        return NULL;
    }
    OMPI_REQUEST_INIT(&request->super, form == MCA_PML_GPUCOLL_PERSISTENT);
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_status = ompi_status_empty;
    request->super.req_mpi_object.comm = arguments->comm;
    request->super.req_start = mca_pml_gpucoll_start;
    request->super.req_free = free_request;
    request->super.req_cancel = cancel_request;
    request->arguments = *arguments;
    request->form = form;
    request->start = start;
    request->matched = NULL;
    request->stock = NULL;
    atomic_init(&request->parts, 0);
    atomic_init(&request->references, 1);
    if (!ompi_datatype_is_predefined(arguments->type)) {
        OBJ_RETAIN(arguments->type);
    }
    OBJ_RETAIN(arguments->comm);
    return request;
}

void mca_pml_gpucoll_request_add_part(request_t *request)
{
    add(&request->parts, 1);
}

void mca_pml_gpucoll_request_end_part(request_t *request)
{
    if (add(&request->parts, -1) > 0) {
        return;
    }
    if (request->bounce != NULL) {
        mca_pml_gpucoll_bounce_give_back(request->bounce);
    }
    ompi_request_complete(&request->super, true);
    release(request);
}

void mca_pml_gpucoll_request_fail(request_t *request, int error)
{
    if (error != MPI_SUCCESS && request->super.req_status.MPI_ERROR == MPI_SUCCESS) {
        request->super.req_status.MPI_ERROR = error;
    }
}

static int start_request(request_t *request, const gpucoll_context_t *marked)
{
    retire(request->stock);
    request->stock = NULL;
    request->bounce = NULL;
    atomic_init(&request->is_in_wait, false);
    request->has_op = false;
    request->path = NULL;
    request->super.req_status = ompi_status_empty;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    atomic_init(&request->parts, 1);
    add(&request->references, 1);
    const int error = request->start(request, marked);

    mca_pml_gpucoll_request_fail(request, error);
    mca_pml_gpucoll_request_end_part(request);
    return error;
}

int mca_pml_gpucoll_request_post(request_t *request, ompi_request_t **posted)
{
    const int error = request != NULL ? start_request(request, NULL) : MPI_ERR_NO_MEM;

    if (error == MPI_SUCCESS) {
        *posted = &request->super;
    } else if (request != NULL) {
        release(request);
    }
    return error;
}

int mca_pml_gpucoll_request_finish(ompi_request_t *request, ompi_status_public_t *status)
{
    const int error = ompi_request_wait(&request, status);

    if (error != MPI_SUCCESS) {
        ompi_request_free(&request);
    }
    return error;
}

static bool is_ours(const ompi_request_t *request)
{
    return request->super.super.super.obj_class == OBJ_CLASS(mca_pml_gpucoll_request_t);
}

int mca_pml_gpucoll_wait(ompi_request_t **request, ompi_status_public_t *status)
{
    if (is_ours(*request)) {
        atomic_store_explicit(&((request_t *)*request)->is_in_wait, true, memory_order_relaxed);
    }
    return mca_pml_gpucoll_stock_wait(request, status);
}

/* The other waits put their own record in place of the flag. */
bool mca_pml_gpucoll_is_awaited(gpucoll_p2p_op_t *op)
{
    request_t *request = mca_pml_gpucoll_request_of(op);

    return request->is_in_wait ||
           __atomic_load_n(&request->super.req_complete, __ATOMIC_RELAXED) != REQUEST_PENDING;
}

/* MPI_Startall drops what a start returns, so ours fail as they complete. */
int mca_pml_gpucoll_start(size_t count, ompi_request_t **starting)
{
    const gpucoll_context_t *marked = NULL;

    for (size_t i = 0; i < count; i++) {
        if (starting[i] != NULL && is_ours(starting[i])) {
            request_t *request = (request_t *)starting[i];

            add(&request->references, 1);
            start_request(request, marked);
            marked = request->is_on_gpu && request->has_op ? request->op.memory.context : marked;
            release(request);
            continue;
        }
        const int error = mca_pml_gpucoll_stock.pml_start(1, &starting[i]);

        if (error != OMPI_SUCCESS) {
            return error;
        }
    }
    return OMPI_SUCCESS;
}

static void arrive(request_t *request)
{
    request->arrival(request, &request->stock->req_status);
    mca_pml_gpucoll_request_end_part(request);
}

/* Needs the lock. */
static void unwatch(request_t *request)
{
    TAILQ_REMOVE(&watched, request, in_watched);
    gpucoll_source_release(&source);
}

static int call_back(ompi_request_t *stock)
{
    request_t *request = stock->req_complete_cb_data;

    if (request->is_watched) {
        gpucoll_spin_lock(&lock);
        unwatch(request);
        gpucoll_spin_unlock(&lock);
    }
    arrive(request);
    return OMPI_SUCCESS;
}

/*
 * Another thread may complete a stock request just as its callback is set, and miss that. A
 * request is complete only after its callback, so one that is complete and watched was missed.
 */
static bool take_if_missed(request_t *request)
{
    ompi_request_t *stock = request->stock;

    if (!REQUEST_COMPLETE(stock)) {
        return false;
    }
    opal_atomic_rmb();
    stock->req_complete_cb = NULL;
    unwatch(request);
    return true;
}

void mca_pml_gpucoll_request_follow(request_t *request, ompi_request_t *stock,
                                    mca_pml_gpucoll_arrival_t *arrival)
{
    request->stock = stock;
    request->arrival = arrival;
    if (REQUEST_COMPLETE(stock)) {
        opal_atomic_rmb();
        arrival(request, &stock->req_status);
        return;
    }
    add(&request->parts, 1);
    stock->req_complete_cb_data = request;
    request->is_watched = opal_using_threads();
    if (!request->is_watched) {
        stock->req_complete_cb = call_back;
        return;
    }
    gpucoll_source_hold(&source);
    gpucoll_spin_lock(&lock);
    TAILQ_INSERT_HEAD(&watched, request, in_watched);
    opal_atomic_wmb();
    stock->req_complete_cb = call_back;
    gpucoll_spin_unlock(&lock);
}

/* A few at a time, the latest first, so that a poll costs the same however many there are. */
static request_t *find_missed(void)
{
    for (int i = 0; i < CHECKED_IN_A_POLL && !TAILQ_EMPTY(&watched); i++) {
        request_t *request = TAILQ_FIRST(&watched);

        if (take_if_missed(request)) {
            return request;
        }
        if (TAILQ_NEXT(request, in_watched) == NULL) {
            break;
        }
        TAILQ_REMOVE(&watched, request, in_watched);
        TAILQ_INSERT_TAIL(&watched, request, in_watched);
    }
    return NULL;
}

static gpucoll_source_state_t poll_stock_requests(gpucoll_poll_mode_t mode)
{
    (void)mode;
    if (!gpucoll_spin_try_lock(&lock)) {
        return GPUCOLL_SOURCE_PENDING;
    }
    request_t *missed = find_missed();
    retired_t *entries = retired;

    retired = NULL;
    gpucoll_spin_unlock(&lock);
    for (retired_t *entry; (entry = entries) != NULL; free(entry)) {
        entries = entry->next;
        retire(entry->stock);
        gpucoll_source_release(&source);
    }
    if (missed != NULL) {
        arrive(missed);
    }
    return missed != NULL ? GPUCOLL_SOURCE_ACTIVE : GPUCOLL_SOURCE_PENDING;
}
