/*
 * Enters windows in a convoy's ledger. Relays may be running meanwhile, so a window's length, which
 * lets a rank offer it, is written only once every seat has its addresses, and is cleared first.
 */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <sched.h>
#include <stdlib.h>

#include "opal/mca/common/gpucoll/engine/op.h"

struct gpucoll_convoy_share {
    gpucoll_convoy_t *convoy; /* NULL once that is gone */
    uint64_t window;
    gpucoll_seat_maps_t maps;
};

/* A window and its communicator may be freed on two threads at once. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static gpucoll_status_t write_ledger(const gpucoll_convoy_t *convoy, size_t offset,
                                     const uint64_t *words, size_t count)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(convoy->context);
    gpucoll_status_t status = GPUCOLL_CUDA(cuMemcpyAsync, convoy->ledger + offset, (uint64_t)words,
                                           count * sizeof *words, convoy->queue->stream);

    if (status == GPUCOLL_OK) {
        status = GPUCOLL_CUDA(cuStreamSynchronize, convoy->queue->stream);
    }
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t write_length(const gpucoll_convoy_share_t *share, uint64_t bytes)
{
    return write_ledger(share->convoy,
                        offsetof(gpucoll_ledger_t, window_bytes) + share->window * sizeof bytes,
                        &bytes, 1);
}

static gpucoll_status_t write_addresses(const gpucoll_convoy_share_t *share)
{
    return write_ledger(share->convoy,
                        offsetof(gpucoll_ledger_t, windows) +
                            share->window * sizeof share->maps.addresses,
                        share->maps.addresses, GPUCOLL_MAX_FAN);
}

/* Memory that peers cannot map is offered as none, so its rank's buffers go through slots. */
static uint64_t describe(const gpucoll_convoy_t *convoy, gpucoll_span_t span,
                         gpucoll_region_t *region)
{
    gpucoll_allocation_t allocation = {0};
    const bool whole = span.bytes > 0 && span.bytes >> GPUCOLL_RELAY_OFFSET_BITS == 0 &&
                       gpucoll_span_classify(span.address, span.bytes, &allocation) == span.bytes;

    *region = (gpucoll_region_t){allocation.id, span.address};
    return whole && convoy->wish.settings->map_buffers &&
                   (allocation.kind == GPUCOLL_MEMORY_IPC || allocation.kind == GPUCOLL_MEMORY_VMM)
               ? span.bytes
               : 0;
}

/* Ranks may free windows at different times, so they take the first place that all have free. */
static bool agree_on_place(gpucoll_convoy_t *convoy, bool able, uint64_t *window)
{
    const gpucoll_group_t *group = &convoy->wish.group;
    uint64_t taken[GPUCOLL_RELAY_WINDOWS];

    pthread_mutex_lock(&lock);
    for (int i = 0; i < GPUCOLL_RELAY_WINDOWS; i++) {
        taken[i] = !able || convoy->shares[i] != NULL;
    }
    pthread_mutex_unlock(&lock);
    if (group->maximum(group->state, taken, GPUCOLL_RELAY_WINDOWS) != GPUCOLL_OK) {
        return false;
    }
    for (*window = 0; *window < GPUCOLL_RELAY_WINDOWS && taken[*window] != 0; ++*window) {
    }
    return *window < GPUCOLL_RELAY_WINDOWS;
}

void gpucoll_convoy_share(gpucoll_convoy_t *convoy, gpucoll_span_t span,
                          gpucoll_convoy_share_t **made)
{
    gpucoll_convoy_share_t *share = calloc(1, sizeof *share);
    gpucoll_region_t region;
    const uint64_t bytes = describe(convoy, span, &region);
    uint64_t window;

    *made = NULL;
    if (!agree_on_place(convoy, share != NULL, &window) || share == NULL ||
        gpucoll_seats_map(convoy, GPUCOLL_OK, region, bytes, &share->maps) != GPUCOLL_OK) {
        free(share);
        return;
    }
    share->convoy = convoy;
    share->window = window;
    if (gpucoll_group_agree(&convoy->wish.group, write_addresses(share)) == GPUCOLL_OK) {
        write_length(share, bytes);
    }
    pthread_mutex_lock(&lock);
    convoy->shares[window] = share;
    pthread_mutex_unlock(&lock);
    *made = share;
}

/* Needs the lock. */
static void detach(gpucoll_convoy_share_t *share)
{
    gpucoll_seats_unmap(&share->maps);
    share->convoy->shares[share->window] = NULL;
    share->convoy = NULL;
}

/* A relay that is under way may have offered it, even for buffers that another window holds too. */
void gpucoll_convoy_withdraw(gpucoll_convoy_share_t *share)
{
    gpucoll_convoy_t *busy = NULL;

    pthread_mutex_lock(&lock);
    if (share != NULL && share->convoy != NULL && gpucoll_context_lives(share->convoy->context)) {
        gpucoll_convoy_fail(share->convoy, write_length(share, 0));
        busy = share->convoy->makes_offers ? share->convoy : NULL;
    }
    if (busy != NULL) {
        busy->withdrawals++;
    }
    pthread_mutex_unlock(&lock);
    if (busy != NULL) {
        gpucoll_convoy_await_calls(busy);
        busy->withdrawals--;
    }
}

void gpucoll_convoy_unshare(gpucoll_convoy_share_t *share)
{
    pthread_mutex_lock(&lock);
    if (share != NULL && share->convoy != NULL) {
        detach(share);
    }
    pthread_mutex_unlock(&lock);
    free(share);
}

uint64_t gpucoll_convoy_relays_in_windows(gpucoll_convoy_t *convoy)
{
    const gpucoll_block_t word = {convoy->ledger + offsetof(gpucoll_ledger_t, in_windows),
                                  sizeof(uint64_t), NULL};
    uint64_t count = 0;

    if (gpucoll_context_lives(convoy->context) && convoy->makes_offers &&
        gpucoll_convoy_await_calls(convoy) == GPUCOLL_OK) {
        gpucoll_copy_now(convoy->context,
                         &(gpucoll_copy_t){&word, 0, word.bytes, (uint64_t)&count, true, true});
    }
    return count;
}

void gpucoll_shares_close(gpucoll_convoy_t *convoy)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < GPUCOLL_RELAY_WINDOWS; i++) {
        if (convoy->shares[i] != NULL) {
            detach(convoy->shares[i]);
        }
    }
    pthread_mutex_unlock(&lock);
    while (convoy->withdrawals > 0) {
        sched_yield();
    }
}
