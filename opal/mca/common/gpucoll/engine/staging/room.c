/*
 * The host copies of a staged call. Whole, each GPU buffer gets a shadow with the same layout, of
 * which only the data is ever touched. In windows, a bounded part of each block is put side by
 * side.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { ALIGNMENT = GPUCOLL_VECTOR_BYTES, HALF = GPUCOLL_STAGING_BYTES / GPUCOLL_SIDES };

typedef struct bounds {
    uint64_t low;
    uint64_t high;
} bounds_t;

static void widen(bounds_t *bounds, const gpucoll_side_t *side)
{
    for (uint32_t i = 0; i < side->count; i++) {
        const gpucoll_block_t block = gpucoll_side_block(side, i);
        const gpucoll_span_t span = gpucoll_block_span(&block);
        if (span.bytes > 0) {
            bounds->low = MIN(bounds->low, span.address - span.address % ALIGNMENT);
            bounds->high = MAX(bounds->high, roundup(span.address + span.bytes, ALIGNMENT));
        }
    }
}

/* Pinned memory copies faster, but is too scarce to lend to a call that may pend for long. */
static void allocate(gpucoll_op_t *op, uint64_t bytes)
{
    gpucoll_stager_t *stager = &op->stager;
    const bool brief = !op->persistent && (op->call->test_stock == NULL || stager->windows > 1);

    if (brief && bytes <= GPUCOLL_STAGING_BYTES && op->context != NULL) {
        stager->room = gpucoll_pinned_borrow(op->context);
    }
    if (stager->room == NULL && bytes > 0) {
        void *room = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

        /* The others are on their way into the stock call. */
        stager->room = room != MAP_FAILED ? room : gpucoll_vital_malloc(bytes);
        stager->room_is_on_heap = room == MAP_FAILED;
        stager->room_bytes = bytes;
    }
}

/* In place, both sides lie in one buffer and so in one shadow. */
static void open_shadows(gpucoll_op_t *op)
{
    const bool together = op->call->in_place;
    bounds_t bounds[GPUCOLL_SIDES] = {{UINT64_MAX, 0}, {UINT64_MAX, 0}};
    uint64_t starts[GPUCOLL_SIDES];
    uint64_t bytes = 0;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        if (op->contexts[side] != NULL) {
            widen(&bounds[together ? 0 : side], &op->call->sides[side]);
        }
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        starts[side] = bytes;
        bytes += bounds[side].high > 0 ? bounds[side].high - bounds[side].low : 0;
    }
    allocate(op, bytes);
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        const int shadow = together ? 0 : side;
        op->stager.staged.addresses[side] =
            bounds[shadow].high > 0
                ? (uint64_t)op->stager.room + starts[shadow] - bounds[shadow].low
                : 0;
    }
}

/* The same on every rank, though only some have that many blocks. */
static uint64_t most_blocks(const gpucoll_op_t *op)
{
    const gpucoll_roster_t *roster = &op->track->team.roster;

    return gpucoll_pattern_has_one_block(op->call->pattern)
               ? 1
               : (uint64_t)MAX(roster->size, roster->remote_size);
}

static void open_windows(gpucoll_op_t *op)
{
    gpucoll_stager_t *stager = &op->stager;
    const uint64_t blocks = most_blocks(op);
    const uint64_t units = stager->longest_bytes / stager->unit_bytes;

    stager->window_units = MIN(units, MAX(1, (HALF - ALIGNMENT) / (blocks * stager->unit_extent)));
    stager->windows = howmany(units, stager->window_units);
    stager->numbers = gpucoll_vital_calloc(2 * GPUCOLL_SIDES * blocks, sizeof(int));
    const uint64_t side_bytes =
        roundup(blocks * stager->window_units * stager->unit_extent, ALIGNMENT) + ALIGNMENT;
    allocate(op, GPUCOLL_SIDES * side_bytes);
    stager->staged.kind = GPUCOLL_STAGED_WINDOW;
    for (uint64_t side = 0; side < GPUCOLL_SIDES; side++) {
        const gpucoll_layout_t *layout = op->call->sides[side].first.layout;
        /* Elements keep the alignment that they have in a buffer of their own. */
        const uint64_t low = layout != NULL && gpucoll_pattern_reduces(op->call->pattern)
                                 ? (uint64_t)layout->low
                                 : 0;

        stager->staged.addresses[side] =
            (uint64_t)stager->room + side * side_bytes + low % ALIGNMENT - low;
        stager->staged.counts[side] = &stager->numbers[2 * side * blocks];
        stager->staged.displacements[side] = &stager->numbers[(2 * side + 1) * blocks];
    }
}

void gpucoll_room_open(gpucoll_op_t *op)
{
    op->stager.windows = 1;
    if (op->staging != GPUCOLL_STAGING_NONE) {
        (op->staging == GPUCOLL_STAGING_WHOLE ? open_shadows : open_windows)(op);
    }
}

void gpucoll_room_arrange(gpucoll_op_t *op)
{
    gpucoll_stager_t *stager = &op->stager;
    const uint64_t done = stager->window * stager->window_units;
    /* With one block a side and one length, all windows but the last are alike. */
    const bool alike = stager->numbers != NULL && most_blocks(op) == 1 && op->call->common_size;

    stager->staged.slot =
        alike ? stager->window > 0 && stager->window + 1 == stager->windows : stager->window;
    for (int side = 0; stager->numbers != NULL && side < GPUCOLL_SIDES; side++) {
        int *counts = (int *)stager->staged.counts[side];
        int *displacements = (int *)stager->staged.displacements[side];
        int total = 0;

        for (uint32_t i = 0; i < op->call->sides[side].count; i++) {
            const uint64_t units =
                gpucoll_side_block(&op->call->sides[side], i).bytes / stager->unit_bytes;
            counts[i] = units > done ? (int)MIN(units - done, stager->window_units) : 0;
            displacements[i] = total;
            total += counts[i];
        }
    }
}

typedef struct errand {
    const gpucoll_op_t *op;
    gpucoll_space_t side;
    bool to_host;
} errand_t;

static gpucoll_status_t copy_blocks(const void *state, const gpucoll_queue_t *queue)
{
    const errand_t *errand = state;
    const gpucoll_op_t *op = errand->op;
    const gpucoll_space_t side = errand->side;
    const gpucoll_stager_t *stager = &op->stager;
    const gpucoll_staged_t *staged = &stager->staged;
    const uint64_t done = stager->window * stager->window_units;

    for (uint32_t i = 0; i < op->call->sides[side].count; i++) {
        const gpucoll_block_t block = gpucoll_side_block(&op->call->sides[side], i);
        gpucoll_copy_t copy = {&block,      0,
                               block.bytes, block.address + staged->addresses[side],
                               false,       errand->to_host};

        if (staged->kind == GPUCOLL_STAGED_WINDOW) {
            copy.start = done * stager->unit_bytes;
            copy.bytes = (uint64_t)staged->counts[side][i] * stager->unit_bytes;
            copy.packed = !gpucoll_pattern_reduces(op->call->pattern);
            copy.host = staged->addresses[side] +
                        ((uint64_t)staged->displacements[side][i] - (copy.packed ? 0 : done)) *
                            stager->unit_extent;
        }
        GPUCOLL_TRY(gpucoll_copy(&copy, queue));
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t copy_in_legacy_stream(const errand_t *errand)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(errand->op->contexts[errand->side]);
    const gpucoll_status_t status =
        copy_blocks(errand, &(gpucoll_queue_t){.stream = CU_STREAM_LEGACY});
    const gpucoll_status_t finished = GPUCOLL_CUDA(cuStreamSynchronize, CU_STREAM_LEGACY);

    gpucoll_context_leave(visit);
    return status != GPUCOLL_OK ? status : finished;
}

gpucoll_status_t gpucoll_room_copy(gpucoll_op_t *op, gpucoll_space_t side, bool to_host)
{
    const errand_t errand = {op, side, to_host};

    if (op->contexts[side] == NULL) {
        return op->stager.numbers != NULL ? copy_blocks(&errand, NULL) : GPUCOLL_OK;
    }
    const gpucoll_status_t status =
        op->stager.copies_in_legacy_stream
            ? copy_in_legacy_stream(&errand)
            : gpucoll_copy_and_wait(op->contexts[side], copy_blocks, &errand);

    op->stager.copies_in_legacy_stream = false;
    /* No round is left in which to tell of a failure, and the legacy stream needs nothing made. */
    return status == GPUCOLL_OK ? status : copy_in_legacy_stream(&errand);
}

void gpucoll_room_close(gpucoll_op_t *op)
{
    gpucoll_stager_t *stager = &op->stager;

    if (stager->room_is_on_heap) {
        free(stager->room);
    } else if (stager->room_bytes > 0) {
        munmap(stager->room, stager->room_bytes);
    } else if (stager->room != NULL) {
        gpucoll_pinned_return(stager->room);
    }
    free(stager->numbers);
    stager->numbers = NULL;
    stager->room = NULL;
    stager->room_bytes = 0;
    stager->room_is_on_heap = false;
}
