#include "opal/mca/common/gpucoll/rma/parcel.h"

#include <inttypes.h>

gpucoll_status_t gpucoll_window_abort_status(const gpucoll_window_t *window)
{
    const gpucoll_status_t status = window->vigils.aborted;

    return status == GPUCOLL_OK ? status : gpucoll_fail(status, "%s", window->vigils.explanation);
}

void gpucoll_window_abort(gpucoll_window_t *window, gpucoll_status_t status)
{
    gpucoll_vigils_t *vigils = &window->vigils;

    pthread_mutex_lock(&vigils->lock);
    if (vigils->aborted == GPUCOLL_OK && window->alerts != NULL) {
        snprintf(vigils->explanation, sizeof vigils->explanation, "%s", gpucoll_explanation());
        vigils->aborted = status;
        *gpucoll_shared(&window->alerts->aborted) = 1;
    }
    pthread_mutex_unlock(&vigils->lock);
}

gpucoll_status_t gpucoll_vigil_keep(gpucoll_window_t *window, gpucoll_vigil_t *vigil)
{
    gpucoll_vigils_t *vigils = &window->vigils;

    if (vigil->number == 0) {
        pthread_mutex_lock(&vigils->lock);
        vigil->number = ++vigils->latest_number;
        TAILQ_INSERT_TAIL(&vigils->kept, vigil, link);
        pthread_mutex_unlock(&vigils->lock);
        gpucoll_watchdog_wake();
    }
    return gpucoll_window_abort_status(window);
}

void gpucoll_vigil_end(gpucoll_window_t *window, gpucoll_vigil_t *vigil)
{
    if (vigil->number != 0) {
        pthread_mutex_lock(&window->vigils.lock);
        TAILQ_REMOVE(&window->vigils.kept, vigil, link);
        vigil->number = 0;
        pthread_mutex_unlock(&window->vigils.lock);
    }
}

/* A wait that is younger than the last look is another one. */
static void look_at_kernels(gpucoll_window_t *window)
{
    gpucoll_vigils_t *vigils = &window->vigils;
    const int64_t now_ns = gpucoll_windows_now_ns();
    const bool was_stalled = vigils->stall != 0;

    vigils->stall = atomic_exchange(gpucoll_shared(&window->alerts->stall), 0);
    vigils->stalls += !was_stalled || (int64_t)gpucoll_kernel_note(vigils->stall).detail <
                                          (now_ns - vigils->looked_ns) / 1000000;
    vigils->looked_ns = now_ns;
}

static uint64_t progress_of(const gpucoll_window_t *window, const gpucoll_vigil_t *vigil)
{
    const gpucoll_vigils_t *vigils = &window->vigils;
    const bool awaits_transfers = vigil->what == GPUCOLL_AWAITS_COMPLETION ||
                                  vigil->what == GPUCOLL_AWAITS_STREAM_TRANSFER ||
                                  vigil->what == GPUCOLL_AWAITS_PORT;

    /* A stream gets on whenever one of its orders has come and gone. */
    if (vigil->what == GPUCOLL_AWAITS_STREAM) {
        return vigils->latest_number;
    }
    if (vigil->what == GPUCOLL_AWAITS_SIGNAL || vigil->what == GPUCOLL_AWAITS_STREAM_SIGNAL) {
        return vigil->number +
               gpucoll_cells_received(gpucoll_cells_of(window, vigil->index, vigil->rank));
    }
    return vigil->number + (awaits_transfers ? vigils->retired_parcels : 0);
}

static gpucoll_pendency_t look(void *owner, uint64_t *progress)
{
    gpucoll_window_t *window = owner;
    gpucoll_vigils_t *vigils = &window->vigils;

    look_at_kernels(window);
    pthread_mutex_lock(&vigils->lock);
    const gpucoll_vigil_t *oldest = TAILQ_FIRST(&vigils->kept);
    const bool has_any = oldest != NULL;

    /* A request that waits for the program to make an MPI call is not stuck. */
    if (!atomic_exchange(&vigils->tested, false)) {
        while (oldest != NULL && oldest->is_request) {
            oldest = TAILQ_NEXT(oldest, link);
        }
    }
    *progress = vigils->stall != 0 ? ~vigils->stalls
                : oldest != NULL   ? progress_of(window, oldest)
                                   : 0;
    pthread_mutex_unlock(&vigils->lock);
    if (vigils->aborted != GPUCOLL_OK) {
        return GPUCOLL_IDLE;
    }
    if (oldest != NULL || vigils->stall != 0) {
        return GPUCOLL_PENDING;
    }
    return has_any || vigils->has_kernels ? GPUCOLL_DORMANT : GPUCOLL_IDLE;
}

/* Needs the progress lock. */
static void probe_awaited(gpucoll_window_t *window)
{
    enum { MOST_ASKED = 16 };
    gpucoll_vigils_t *vigils = &window->vigils;
    const int stalled = gpucoll_kernel_note(vigils->stall).rank;
    gpucoll_vigil_t asked[MOST_ASKED];
    const gpucoll_vigil_t *vigil;
    int count = 0;

    pthread_mutex_lock(&vigils->lock);
    for (vigil = TAILQ_FIRST(&vigils->kept); vigil != NULL && count < MOST_ASKED;
         vigil = TAILQ_NEXT(vigil, link)) {
        asked[count++] = *vigil;
    }
    pthread_mutex_unlock(&vigils->lock);
    for (vigil = asked; vigil < asked + count; vigil++) {
        if (vigil->what == GPUCOLL_AWAITS_FREEING) {
            gpucoll_probe_barrier(window);
        } else if (vigil->rank != GPUCOLL_ALL_RANKS) {
            gpucoll_probe(window, vigil->rank, vigil->what == GPUCOLL_AWAITS_LOCK);
        }
    }
    if (vigils->stall != 0 && stalled < window->wish.group.size) {
        gpucoll_probe(window, stalled, false);
    }
    gpucoll_outbox_probe(window);
}

/* Progress may itself be stuck at the turnstile, but only behind a rank of the node. */
static gpucoll_status_t check_peers(void *owner)
{
    gpucoll_window_t *window = owner;

    GPUCOLL_TRY(gpucoll_probe_node(window));
    if (gpucoll_windows_lock_soon()) {
        probe_awaited(window);
        gpucoll_windows_unlock_idly();
    }
    return GPUCOLL_OK;
}

static void describe(void *owner, FILE *report)
{
    gpucoll_window_t *window = owner;

    pthread_mutex_lock(&window->vigils.lock);
    gpucoll_vigils_describe(window, report);
    pthread_mutex_unlock(&window->vigils.lock);
}

static void abort_window(void *window, gpucoll_status_t status)
{
    gpucoll_window_abort(window, status);
}

void gpucoll_vigils_begin(gpucoll_window_t *window)
{
    static const gpucoll_watch_calls_t calls = {look, check_peers, describe, abort_window};

    gpucoll_watch_add(&window->vigils.watch, &calls, window);
}

void gpucoll_vigils_end(gpucoll_window_t *window)
{
    gpucoll_watch_remove(&window->vigils.watch);
}

void gpucoll_vigils_expect_kernels(gpucoll_window_t *window)
{
    window->vigils.has_kernels = true;
    gpucoll_watchdog_wake();
}

static gpucoll_status_t explain_fault(const gpucoll_window_t *window, gpucoll_kernel_note_t fault)
{
    if (fault.kind == GPUCOLL_FAULT_WITHHELD) {
        return gpucoll_signals_are_withheld(fault.rank);
    }
    if (fault.kind == GPUCOLL_FAULT_ALIGNMENT) {
        return gpucoll_fail(GPUCOLL_ERR_ARGUMENT,
                            "a kernel's access at byte %" PRIu64 " of rank %d was not aligned, and "
                            "was left out",
                            fault.detail, fault.rank);
    }
    return gpucoll_fail(GPUCOLL_ERR_RANGE,
                        "a kernel's access from byte %" PRIu64 " on left the %" PRIu64
                        " bytes that rank %d has in the window, and wrote nothing",
                        fault.detail,
                        window->peers[fault.rank % window->wish.group.size].card.area.bytes,
                        fault.rank);
}

gpucoll_status_t gpucoll_window_check(gpucoll_window_t *window)
{
    _Atomic(uint64_t) *fault = gpucoll_shared(&window->alerts->fault);

    GPUCOLL_TRY(gpucoll_window_abort_status(window));
    if (window->proxy == NULL) {
        return GPUCOLL_OK;
    }
    const uint64_t note = *fault != 0 ? atomic_exchange(fault, 0) : 0;

    return note != 0 ? explain_fault(window, gpucoll_kernel_note(note))
                     : gpucoll_window_take_failure(window);
}
