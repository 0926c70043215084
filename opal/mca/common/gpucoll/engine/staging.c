/* The host stage: what no kernel runs goes to the stock component, on host copies if need be. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

gpucoll_state_t gpucoll_staging_choose(gpucoll_op_t *op, gpucoll_staging_t staging, const char *why,
                                       bool allowed)
{
    gpucoll_result_t *result = op->result;

    op->staging = staging;
    result->path = (gpucoll_path_t){.algorithm = staging == GPUCOLL_STAGING_NONE ? "stock" : "host",
                                    .protocol = "-",
                                    .transport = "-",
                                    .note = why};
    if (op->kept || (op->track->settings->strict && !allowed)) {
        const bool hindered = result->obstacle != GPUCOLL_OK;
        gpucoll_op_record(op, gpucoll_fail(GPUCOLL_ERR_STRICT,
                                           "the call would be staged through the host: %s",
                                           hindered ? result->explanation : why));
        /* Ranks that know nothing of this would wait for ever, so a lone rank fails afterwards. */
        return result->alone && !op->kept ? GPUCOLL_STATE_STAGING : GPUCOLL_STATE_DONE;
    }
    return GPUCOLL_STATE_STAGING;
}

static gpucoll_status_t copy_side(const gpucoll_op_t *op, gpucoll_space_t side, uint64_t host,
                                  uint64_t start, uint64_t bytes)
{
    const gpucoll_copy_t copy = {.block = &op->call->sides[side],
                                 .start = start,
                                 .bytes = bytes,
                                 .host = host,
                                 .to_host = side == GPUCOLL_INPUT};
    gpucoll_queue_t *queue;

    if (op->contexts[side] == NULL) {
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpucoll_queue_take(op->contexts[side], &queue));
    const gpucoll_visit_t visit = gpucoll_context_enter(queue->context);
    const gpucoll_status_t status = gpucoll_copy(&copy, queue);
    const gpucoll_status_t finished = GPUCOLL_CUDA(cuStreamSynchronize, queue->stream);
    gpucoll_context_leave(visit);
    gpucoll_queue_give_back(queue);
    return status != GPUCOLL_OK ? status : finished;
}

/*
 * Hands `elements` from `first` on to the stock call. Each side's copy goes to its `room`; a side
 * in host memory needs none. A failed copy does not skip the call, which the other ranks are in.
 */
static gpucoll_status_t stage(gpucoll_op_t *op, const uint64_t *rooms, uint64_t first,
                              uint64_t elements)
{
    const gpucoll_call_t *call = op->call;
    const uint64_t start = first * call->element_bytes;
    const uint64_t bytes = elements * call->element_bytes;
    gpucoll_staged_t staged = {.elements = elements};
    uint64_t hosts[GPUCOLL_SIDES];

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        gpucoll_block_t window = call->sides[side];
        const uint64_t skipped =
            window.layout != NULL ? first * (uint64_t)window.layout->extent : start;

        window.address += skipped;
        window.bytes = bytes;
        const uint64_t room = rooms[call->in_place ? GPUCOLL_OUTPUT : side];
        const uint64_t lowest = gpucoll_block_span(&window).address;
        /* The copy keeps the alignment that the elements have among themselves. */
        const uint64_t shift = room + (lowest - window.address) % GPUCOLL_VECTOR_BYTES - lowest;
        staged.addresses[side] = window.address + (op->contexts[side] != NULL ? shift : 0);
        hosts[side] = staged.addresses[side] - skipped;
    }
    gpucoll_op_record(op, copy_side(op, GPUCOLL_INPUT, hosts[GPUCOLL_INPUT], start, bytes));
    GPUCOLL_TRY(call->hand_over(call, &staged));
    gpucoll_op_record(op, copy_side(op, GPUCOLL_OUTPUT, hosts[GPUCOLL_OUTPUT], start, bytes));
    return GPUCOLL_OK;
}

/* Pinned memory copies faster, but the call can do without. */
static void *pinned_room(gpucoll_op_t *op)
{
    void *room = NULL;

    if (op->context != NULL && gpucoll_queue_take(op->context, &op->queue) == GPUCOLL_OK) {
        const gpucoll_visit_t visit = gpucoll_context_enter(op->context);
        gpucoll_queue_staging(op->queue, &room);
        gpucoll_context_leave(visit);
    }
    return room;
}

static gpucoll_status_t stage_all(gpucoll_op_t *op)
{
    const uint64_t elements = op->vote.bytes / op->call->element_bytes;
    const uint64_t half = GPUCOLL_STAGING_BYTES / GPUCOLL_SIDES;
    const bool windows = op->staging == GPUCOLL_STAGING_WINDOWS;
    const uint64_t window =
        windows ? (half - GPUCOLL_VECTOR_BYTES) / op->vote.element_extent : elements;
    const uint64_t room_bytes =
        windows ? half
                : MAX(half, roundup(op->vote.span, GPUCOLL_VECTOR_BYTES) + GPUCOLL_VECTOR_BYTES);
    void *pinned = room_bytes == half ? pinned_room(op) : NULL;
    /* Gaps are never touched, so a sparse layout costs no more than its data. */
    void *room = pinned != NULL ? pinned
                                : mmap(NULL, GPUCOLL_SIDES * room_bytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const uint64_t rooms[] = {(uint64_t)room, (uint64_t)room + room_bytes};
    gpucoll_status_t status = room != MAP_FAILED ? GPUCOLL_OK : gpucoll_fail_no_memory();

    for (uint64_t first = 0; status == GPUCOLL_OK && first < elements; first += window) {
        status = stage(op, rooms, first, MIN(window, elements - first));
    }
    if (pinned == NULL && room != MAP_FAILED) {
        munmap(room, GPUCOLL_SIDES * room_bytes);
    }
    return status;
}

static gpucoll_status_t stage_blank(const gpucoll_op_t *op)
{
    gpucoll_block_t block = op->call->sides[GPUCOLL_OUTPUT];

    block.bytes = op->vote.bytes;
    const gpucoll_span_t span = gpucoll_block_span(&block);
    char *room = calloc(GPUCOLL_SIDES, span.bytes);
    const uint64_t input = (uint64_t)room + block.address - span.address;
    const gpucoll_staged_t staged = {{input, input + span.bytes},
                                     block.bytes / op->call->element_bytes};
    const gpucoll_status_t status =
        room != NULL ? op->call->hand_over(op->call, &staged) : gpucoll_fail_no_memory();

    free(room);
    return status;
}

gpucoll_state_t gpucoll_staging_run(gpucoll_op_t *op)
{
    if (!gpucoll_order_is_reached(op)) {
        return GPUCOLL_STATE_STAGING;
    }
    if (op->staging == GPUCOLL_STAGING_NONE) {
        gpucoll_op_record(op, op->call->hand_over(op->call, NULL));
    } else {
        gpucoll_op_record(op,
                          op->staging == GPUCOLL_STAGING_BLANK ? stage_blank(op) : stage_all(op));
    }
    if (op->vote.eager) {
        gpucoll_op_record(op, gpucoll_ballot_recount(op));
    }
    return GPUCOLL_STATE_DONE;
}
