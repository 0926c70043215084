/*
 * A signal takes the way that keeps it behind the origin's earlier operations: a parcel if any is
 * under way to the target, or else the stream, or if that is idle a store by the CPU. Parcels leave
 * only once the stream has passed them, so a cell's values arrive in order whichever way each
 * takes.
 */
#include "opal/mca/common/gpucoll/rma/parcel.h"

#include <sys/param.h>

typedef struct counter {
    gpucoll_counters_t *counters;
    int index;
} counter_t;

typedef struct awaited {
    counter_t counter;
    const int *ranks;
    int count;
    uint64_t own_goal;
} awaited_t;

/* Threads may wait on one counter at once, each for the signals that it asked for. */
static _Thread_local uint64_t latest_goal;

static counter_t counter_of(gpucoll_window_t *window, int index)
{
    return index < 0 ? (counter_t){&window->sync_counters, -index - 1}
                     : (counter_t){&window->signal_counters, index};
}

static size_t entry_of(const gpucoll_window_t *window, counter_t counter, int rank)
{
    return (size_t)counter.index * (size_t)window->wish.size + (size_t)rank;
}

static _Atomic(uint64_t) *own_cell(const gpucoll_window_t *window, counter_t counter, int origin,
                                   gpucoll_writer_t writer)
{
    char *page = counter.counters->pages[window->wish.rank].segment.memory;

    return (void *)(page + gpucoll_cell_offset(window->wish.size, counter.index, origin, writer));
}

static uint64_t received_from(const gpucoll_window_t *window, counter_t counter, int origin)
{
    uint64_t sum = 0;

    for (int writer = 0; writer < GPUCOLL_WRITERS; writer++) {
        sum += *own_cell(window, counter, origin, writer);
    }
    return sum;
}

static gpucoll_status_t store(gpucoll_window_t *window, int rank, counter_t counter, uint64_t value)
{
    const size_t offset = gpucoll_cell_offset(window->wish.size, counter.index, window->wish.rank,
                                              GPUCOLL_WRITER_HOST);
    gpucoll_mapping_t *on_gpu = &counter.counters->pages[rank].on_gpu;
    char *page;
    bool idle;

    GPUCOLL_TRY(gpucoll_page_on_host(window, counter.counters, rank, &page));
    GPUCOLL_TRY(gpucoll_mover_is_idle(&window->mover, &idle));
    if (!idle) {
        GPUCOLL_TRY(gpucoll_page_on_gpu(window, counter.counters, rank, on_gpu));
    }
    return gpucoll_mover_store(
        &window->mover, (gpucoll_word_t){(void *)(page + offset), on_gpu->address + offset}, value);
}

gpucoll_status_t gpucoll_signal_raise(gpucoll_window_t *window, int rank, int index)
{
    const counter_t counter = counter_of(window, index);
    uint64_t *sent = &counter.counters->sent[entry_of(window, counter, rank)];
    const gpucoll_window_peer_t *peer = &window->peers[rank];

    /* In this order, since a parcel's failure is noted before it is gone. */
    GPUCOLL_TRY(peer->near && !gpucoll_parcels_go_to(window, rank) && !peer->outgoing_failed
                    ? store(window, rank, counter, *sent + 1)
                    : gpucoll_parcel_add_signal(window, rank, index, *sent + 1));
    ++*sent;
    return GPUCOLL_OK;
}

void gpucoll_signal_deliver(gpucoll_window_t *window, int origin, int index, uint64_t value)
{
    if (index >= -GPUCOLL_SYNC_SIGNALS && index < window->signal_counters.indices) {
        _Atomic(uint64_t) *cell =
            own_cell(window, counter_of(window, index), origin, GPUCOLL_WRITER_HOST);

        *cell = MAX(*cell, value);
    }
}

void gpucoll_signal_withhold(gpucoll_window_t *window, int origin, int index, uint64_t value)
{
    if (index < 0) {
        gpucoll_signal_deliver(window, origin, index, value);
    } else if (index < window->signal_counters.indices) {
        const counter_t counter = counter_of(window, index);
        _Atomic(uint64_t) *first = &counter.counters->withheld[entry_of(window, counter, origin)];

        *first = *first == 0 ? value : MIN(*first, value);
    }
}

int gpucoll_window_signal_count(const gpucoll_window_t *window)
{
    return window->signal_counters.indices;
}

gpucoll_status_t gpucoll_window_count_signals(gpucoll_window_t *window, int count)
{
    const gpucoll_window_wish_t *wish = &window->wish;
    uint64_t extremes[] = {(uint64_t)count, ~(uint64_t)count};
    gpucoll_counters_t counters;
    gpucoll_status_t status = gpucoll_window_complete(window, GPUCOLL_ALL_RANKS, false);

    GPUCOLL_TRY(wish->host->maximum(wish->group, extremes, 2));
    if (count < 1 || count > GPUCOLL_MOST_SIGNALS) {
        status = gpucoll_fail(GPUCOLL_ERR_ARGUMENT, "a window has from 1 to %d counters, not %d",
                              GPUCOLL_MOST_SIGNALS, count);
    } else if (extremes[0] != ~extremes[1]) {
        status = gpucoll_fail(GPUCOLL_ERR_MISMATCH, "ranks ask for different numbers of counters");
    }
    status = gpucoll_counters_open(window, &counters, count, status);
    if (status == GPUCOLL_OK) {
        const gpucoll_counters_t old = window->signal_counters;

        gpucoll_windows_lock();
        window->signal_counters = counters;
        for (int rank = 0; rank < wish->size; rank++) {
            window->peers[rank].outgoing_failed = false;
            window->peers[rank].incoming_failed = false;
        }
        gpucoll_windows_unlock();
        counters = old;
        /* No signal may reach a rank that still has its old counters. */
        status = gpucoll_window_agree(wish, GPUCOLL_OK);
    }
    gpucoll_counters_close(window, &counters);
    return status;
}

gpucoll_status_t gpucoll_window_signal(gpucoll_window_t *window, int rank, int index)
{
    gpucoll_rma_access_t nothing = {.rank = rank, .signal = index};

    return gpucoll_window_access(window, &nothing, &(gpucoll_path_t){0});
}

uint64_t gpucoll_window_read_signals(gpucoll_window_t *window, int index, bool resets)
{
    const counter_t counter = counter_of(window, index);
    uint64_t *baseline = &counter.counters->baselines[counter.index];
    uint64_t sum = 0;

    gpucoll_windows_progress(window);
    pthread_mutex_lock(&window->lock);
    for (int origin = 0; origin < window->wish.size; origin++) {
        _Atomic(uint64_t) *expected =
            &counter.counters->expected[entry_of(window, counter, origin)];
        const uint64_t received = received_from(window, counter, origin);

        sum += received;
        for (uint64_t seen = *expected; resets && seen < received;) {
            atomic_compare_exchange_weak(expected, &seen, received);
        }
    }
    const uint64_t value = sum - *baseline;

    *baseline = resets ? sum : *baseline;
    pthread_mutex_unlock(&window->lock);
    return value;
}

void gpucoll_window_expect(gpucoll_window_t *window, int rank, int index, uint64_t count)
{
    const counter_t counter = counter_of(window, index);
    _Atomic(uint64_t) *expected = &counter.counters->expected[entry_of(window, counter, rank)];

    latest_goal = atomic_fetch_add(expected, count) + count;
}

/* A failure of our own may be why the peer never answers. */
static gpucoll_status_t poll_signals(gpucoll_window_t *window, void *state)
{
    awaited_t *awaited = state;
    const counter_t counter = awaited->counter;

    for (; awaited->count > 0; awaited->count--, awaited->ranks++) {
        const int origin = *awaited->ranks;
        const size_t entry = entry_of(window, counter, origin);
        const uint64_t wanted = counter.counters == &window->signal_counters
                                    ? awaited->own_goal
                                    : counter.counters->expected[entry];
        const uint64_t withheld = counter.counters->withheld[entry];

        if (withheld != 0 && withheld <= wanted) {
            return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE,
                                "an operation of rank %d failed, so its later signals are withheld",
                                origin);
        }
        if (received_from(window, counter, origin) < wanted) {
            return window->failure == GPUCOLL_ERR_NETWORK ? gpucoll_window_take_failure(window)
                                                          : GPUCOLL_BUSY;
        }
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_window_await_signals(gpucoll_window_t *window, const int *ranks, int count,
                                              int index, bool polls)
{
    awaited_t awaited = {counter_of(window, index), ranks, count, latest_goal};

    if (polls) {
        gpucoll_windows_progress(window);
        return poll_signals(window, &awaited);
    }
    return gpucoll_window_wait(window, poll_signals, &awaited, true);
}

/* By dissemination: in each round a rank hears from one twice as far off. */
gpucoll_status_t gpucoll_window_barrier(gpucoll_window_t *window)
{
    const int rank = window->wish.rank;
    const int size = window->wish.size;

    for (int distance = 1; distance < size; distance *= 2) {
        const int from = (rank + size - distance) % size;

        GPUCOLL_TRY(gpucoll_window_signal(window, (rank + distance) % size, GPUCOLL_SIGNAL_FENCE));
        gpucoll_window_expect(window, from, GPUCOLL_SIGNAL_FENCE, 1);
        GPUCOLL_TRY(gpucoll_window_await_signals(window, &from, 1, GPUCOLL_SIGNAL_FENCE, false));
    }
    return GPUCOLL_OK;
}
