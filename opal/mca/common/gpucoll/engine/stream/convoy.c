/* The life of a convoy. Its making agrees after each step that can fail. */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>

#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/engine/op.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/service.h"

typedef struct card {
    uint64_t node; /* 0: it maps no peer's memory */
    uint64_t gpu;  /* 0: it has no stream */
    uint64_t sm_count;
    gpucoll_process_t process;
    uint64_t name; /* rank 0's counts */
} card_t;

gpucoll_status_t gpucoll_stream_check(CUstream stream)
{
    unsigned flags = 0;

    if (!gpucoll_driver_load()) {
        return gpucoll_fail(GPUCOLL_ERR_ARGUMENT, "this node has no CUDA driver");
    }
    if (stream != NULL && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD &&
        GPUCOLL_CUDA(cuStreamGetFlags, stream, &flags) != GPUCOLL_OK) {
        return GPUCOLL_ERR_ARGUMENT;
    }
    return (flags & CU_STREAM_NON_BLOCKING) != 0
               ? GPUCOLL_OK
               : gpucoll_fail(GPUCOLL_ERR_ARGUMENT,
                              "the stream synchronizes with the default stream, on which MPI calls "
                              "wait. Create it with cudaStreamNonBlocking");
}

static gpucoll_status_t find_context(CUstream stream, gpucoll_context_t **context)
{
    CUcontext handle;

    GPUCOLL_TRY(GPUCOLL_CUDA(cuStreamGetCtx, stream, &handle));
    GPUCOLL_TRY(GPUCOLL_CUDA(cuCtxPushCurrent, handle));
    const gpucoll_status_t status = gpucoll_context_current(NULL, context);

    gpucoll_driver.cuCtxPopCurrent(&handle);
    return status == GPUCOLL_OK && *context == NULL
               ? gpucoll_fail(GPUCOLL_ERR_ARGUMENT, "the stream's context is gone")
               : status;
}

static uint64_t node_key(void *cards, int rank)
{
    return ((const card_t *)cards)[rank].node;
}

/* With one rank a node, any stride will do. */
static int seat_stride_on(const gpucoll_census_t *census, int node)
{
    const int first = gpucoll_rank_in(census, node, 0);
    const int seats = gpucoll_seats_on(census, node);
    const int stride = seats > 1 ? gpucoll_rank_in(census, node, 1) - first : 1;

    for (int seat = 2; seat < seats; seat++) {
        if (gpucoll_rank_in(census, node, seat) != first + seat * stride) {
            return 0;
        }
    }
    return stride;
}

static void find_grid(gpucoll_convoy_t *convoy)
{
    const gpucoll_census_t *census = &convoy->census;

    convoy->rails = census->most_seats;
    convoy->seat_stride = seat_stride_on(census, convoy->node);
    convoy->node_stride = census->nodes > 1 ? gpucoll_rank_in(census, 1, 0) : census->size;
    for (int node = 0, stride = convoy->node_stride; node < census->nodes; node++) {
        convoy->rails = MIN(convoy->rails, gpucoll_seats_on(census, node));
        if (gpucoll_seats_on(census, node) != census->most_seats || convoy->seat_stride == 0 ||
            seat_stride_on(census, node) != convoy->seat_stride ||
            gpucoll_rank_in(census, node, 0) != node * stride) {
            convoy->node_stride = 0;
        }
    }
}

static void share_out_gpus(gpucoll_convoy_t *convoy, const card_t *cards)
{
    const int seats = gpucoll_seats_on(&convoy->census, convoy->node);
    int fewest_sms = INT32_MAX;
    int most_sharers = 1;

    for (int seat = 0; seat < seats; seat++) {
        const int rank = gpucoll_convoy_rank_at(convoy, seat);
        int sharers = 0;
        bool first = true;

        convoy->processes[seat] = cards[rank].process;
        for (int other = 0; other < convoy->census.size; other++) {
            sharers += cards[other].gpu == cards[rank].gpu;
            first &= other >= rank || cards[other].gpu != cards[rank].gpu;
        }
        fewest_sms = MIN(fewest_sms, (int)cards[rank].sm_count);
        most_sharers = MAX(most_sharers, sharers);
        convoy->wants_mps |= seat == convoy->seat && first && sharers > 1 &&
                             gpucoll_context_warns_of_mps(convoy->context);
    }
    convoy->lane = gpucoll_relay_lane_for(seats, fewest_sms, most_sharers,
                                          convoy->wish.settings->preferences.channels);
}

/* The notes are our own memory, so our threads can still read them after a reset of the GPU. */
static gpucoll_status_t equip(gpucoll_convoy_t *convoy)
{
    void *memory = mmap(NULL, sizeof *convoy->notes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUdeviceptr address;

    if (memory == MAP_FAILED) {
        return gpucoll_fail_no_memory();
    }
    convoy->notes = memory;
    GPUCOLL_TRY(gpucoll_context_load_kernels(convoy->context));
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostRegister, memory, sizeof *convoy->notes,
                             CU_MEMHOSTREGISTER_DEVICEMAP));
    convoy->notes_on_gpu = (uint64_t)memory;
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostGetDevicePointer, &address, memory, 0));
    convoy->notes_on_gpu = address;
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemAlloc, &address, sizeof(gpucoll_ledger_t)));
    convoy->ledger = address;
    /* It may still stand for what the queue's last user waited for. */
    GPUCOLL_TRY(GPUCOLL_CUDA(cuEventRecord, convoy->queue->event, convoy->queue->stream));
    return gpucoll_queue_clear(convoy->queue, address, sizeof(gpucoll_ledger_t));
}

static gpucoll_status_t take_seat(gpucoll_convoy_t *convoy, card_t *cards)
{
    const gpucoll_group_t *group = &convoy->wish.group;

    if (gpucoll_census_take(&convoy->census, group->size, node_key, cards) != GPUCOLL_OK) {
        return gpucoll_fail_no_memory();
    }
    convoy->node = gpucoll_node_of(&convoy->census, group->rank);
    convoy->seat = gpucoll_seat_of(&convoy->census, group->rank);
    find_grid(convoy);
    share_out_gpus(convoy, cards);
    GPUCOLL_TRY(gpucoll_queue_take(convoy->context, &convoy->queue));
    const gpucoll_visit_t visit = gpucoll_context_enter(convoy->context);
    const gpucoll_status_t status = equip(convoy);

    gpucoll_context_leave(visit);
    if (status == GPUCOLL_OK) {
        gpucoll_convoy_enlist(convoy);
    }
    return status;
}

static void dismantle(gpucoll_convoy_t *convoy)
{
    gpucoll_convoy_delist(convoy);
    gpucoll_shares_close(convoy);
    gpucoll_lanes_close(convoy);
    gpucoll_release_gpu_memory(convoy->context, convoy->ledger, sizeof(gpucoll_ledger_t));
    if (convoy->notes_on_gpu != 0) {
        gpucoll_release_registered(convoy->context, convoy->notes, sizeof *convoy->notes);
    } else if (convoy->notes != NULL) {
        munmap(convoy->notes, sizeof *convoy->notes);
    }
    if (convoy->queue != NULL) {
        gpucoll_queue_give_back(convoy->queue);
    }
    gpucoll_census_destroy(&convoy->census);
    pthread_mutex_destroy(&convoy->failure_lock);
    free(convoy);
    gpucoll_imports_let_go();
    gpucoll_releases_drain();
}

static gpucoll_status_t assemble(const gpucoll_convoy_wish_t *wish, gpucoll_context_t *context,
                                 card_t *cards, gpucoll_convoy_t **assembled)
{
    gpucoll_convoy_t *convoy = calloc(1, sizeof *convoy);

    if (convoy == NULL) {
        return gpucoll_group_agree(&wish->group, gpucoll_fail_no_memory());
    }
    gpucoll_imports_hold();
    convoy->wish = *wish;
    convoy->name = cards[0].name;
    convoy->context = context;
    pthread_mutex_init(&convoy->failure_lock, NULL);
    gpucoll_status_t status = gpucoll_group_agree(&wish->group, take_seat(convoy, cards));

    status = status == GPUCOLL_OK ? gpucoll_lanes_open(convoy) : status;
    status = status == GPUCOLL_OK && convoy->census.nodes > 1 ? gpucoll_ferry_open(convoy) : status;
    if (status != GPUCOLL_OK) {
        dismantle(convoy);
        return status;
    }
    gpucoll_watch_add(&convoy->watch, &gpucoll_convoy_vigil, convoy);
    *assembled = convoy;
    return GPUCOLL_OK;
}

static gpucoll_status_t fill_card(const gpucoll_convoy_wish_t *wish, card_t *card,
                                  gpucoll_context_t **context)
{
    static atomic_ulong made;

    GPUCOLL_TRY(find_context(wish->stream, context));
    GPUCOLL_TRY(gpucoll_service_start());
    *card = (card_t){.node = gpuproxy_base_has_module(false) ? wish->node : 0,
                     .gpu = (*context)->gpu,
                     .sm_count = (uint64_t)(*context)->sm_count,
                     .process = gpucoll_wire_self,
                     .name = gpucoll_mix(gpucoll_wire_self, ++made)};
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_convoy_create(const gpucoll_convoy_wish_t *wish, gpucoll_convoy_t **convoy)
{
    gpucoll_context_t *context = NULL;
    card_t own = {0};
    gpucoll_status_t status = wish->stream != NULL ? fill_card(wish, &own, &context) : GPUCOLL_OK;
    card_t *cards;
    bool all_have_streams = context != NULL;

    *convoy = NULL;
    status = gpucoll_group_gather(&wish->group, status, &own, sizeof own, (void **)&cards);
    for (int rank = 0; status == GPUCOLL_OK && rank < wish->group.size; rank++) {
        all_have_streams &= cards[rank].gpu != 0;
    }
    if (status == GPUCOLL_OK && all_have_streams) {
        status = assemble(wish, context, cards, convoy);
    }
    free(cards);
    return status;
}

/* Not for ever, since a peer may be stopped. */
static void tell_peers_at_last(gpucoll_convoy_t *convoy)
{
    enum { MOST_NAPS = 100, NAP_NS = 10000000 };

    for (int naps = 0; !gpucoll_convoy_tell_peers(convoy) && naps < MOST_NAPS; naps++) {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

gpucoll_status_t gpucoll_convoy_destroy(gpucoll_convoy_t *convoy)
{
    gpucoll_convoy_fail(convoy, gpucoll_convoy_await_calls(convoy));
    if (convoy->ferry != NULL) {
        gpucoll_ferry_drain(convoy->ferry);
    }
    gpucoll_watch_remove(&convoy->watch);
    tell_peers_at_last(convoy);
    if (convoy->ferry != NULL) {
        gpucoll_ferry_close(convoy->ferry);
    }
    const gpucoll_status_t status =
        convoy->failure_returned ? GPUCOLL_OK : gpucoll_convoy_status(convoy);

    dismantle(convoy);
    return status;
}

gpucoll_status_t gpucoll_convoys_close(void)
{
    gpucoll_status_t status = GPUCOLL_OK;

    for (gpucoll_convoy_t *convoy; (convoy = gpucoll_convoy_any()) != NULL;) {
        const gpucoll_status_t found = gpucoll_convoy_destroy(convoy);

        status = found != GPUCOLL_OK ? found : status;
    }
    return status;
}

bool gpucoll_convoy_wants_mps(const gpucoll_convoy_t *convoy)
{
    return convoy->wants_mps;
}
