/* The ways to make a stage's moves that wait for no other rank. */
#include "opal/mca/common/gpucoll/coll/tasks/intranode/execution.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/coll/kernel.h"
#include "opal/mca/common/gpucoll/memory/repack.h"

enum { ROW_BYTES = GPUCOLL_MOVE_THREADS * GPUCOLL_VECTOR_BYTES };

/* How many the moves may fill. Workers that act as if each had its own GPU divide the one GPU. */
static uint64_t sms_of(const gpucoll_launch_t *launch)
{
    const gpucoll_shape_t *shape = &launch->plan->shape;
    const bool shares = launch->plan->choice.workers > 1 && !shape->preferences->share_gpu;

    return (uint64_t)MIN(shares ? shape->sm_count : launch->queue->context->sm_count,
                         GPUCOLL_MAX_BLOCKS - GPUCOLL_MAX_MOVES);
}

/* Moves that share a launch. */
typedef struct batch {
    gpucoll_move_arguments_t arguments;
    uint32_t address_count;
    uint64_t total_bytes;
} batch_t;

static void empty(batch_t *batch)
{
    batch->arguments.move_count = 0;
    batch->address_count = 0;
    batch->total_bytes = 0;
}

static void add(batch_t *batch, const gpucoll_intranode_plan_t *plan, const gpucoll_move_t *move)
{
    const gpucoll_place_t *places = &plan->schedule.places[move->first_place];
    gpucoll_move_arguments_t *arguments = &batch->arguments;
    gpucoll_bound_move_t *bound = &arguments->moves[arguments->move_count++];
    uint64_t bits = arguments->reduction.padding != 0;

    *bound = (gpucoll_bound_move_t){.bytes = move->bytes,
                                    .first_address = (uint16_t)batch->address_count,
                                    .source_count = (uint8_t)move->source_count,
                                    .destination_count = (uint8_t)move->destination_count,
                                    .prefixes = move->prefixes};
    for (uint32_t i = 0; i < move->source_count + move->destination_count; i++) {
        arguments->addresses[batch->address_count] = gpucoll_place_address(plan, places[i]);
        bits |= arguments->addresses[batch->address_count++];
    }
    bound->aligned = bits % GPUCOLL_VECTOR_BYTES == 0;
    batch->total_bytes += move->bytes;
}

/* About one strand an SM, shared out by length, so that all peers are served side by side. */
static gpucoll_status_t launch_batch(const gpucoll_launch_t *launch, batch_t *batch, bool is_last)
{
    gpucoll_move_arguments_t *arguments = &batch->arguments;
    gpucoll_queue_t *queue = launch->queue;
    const uint64_t sms = sms_of(launch);
    uint64_t strands = 0;
    uint64_t longest_strand = 0;
    uint32_t at_once = 1;

    for (uint32_t i = 0; i < arguments->move_count; i++) {
        gpucoll_bound_move_t *move = &arguments->moves[i];
        const uint64_t rows = howmany(move->bytes, ROW_BYTES);
        const uint64_t share = MAX(1, MIN(sms * move->bytes / batch->total_bytes, rows));

        move->first_strand = (uint16_t)strands;
        strands += share;
        longest_strand = MAX(longest_strand, howmany(rows, share));
        at_once = MAX(at_once, GPUCOLL_LOADS_IN_FLIGHT / MAX(move->source_count, 1));
    }
    arguments->frame = launch->frame;
    arguments->frame.reports &= is_last;
    arguments->strands = (uint16_t)strands;
    arguments->rows_in_a_turn = (uint16_t)MIN(at_once, longest_strand);
    arguments->turns = (uint32_t)(strands * howmany(longest_strand, at_once));
    /* A turn draws one ticket at most. A resumed launch goes on with those of the paused one. */
    if (arguments->frame.start != GPUCOLL_START_RESUMED) {
        queue->tickets += arguments->turns;
    }
    arguments->first_ticket = queue->tickets - arguments->turns;
    return gpucoll_queue_launch(queue, GPUCOLL_KERNEL_MOVE,
                                (unsigned)MIN(MAX(sms, strands), arguments->turns), arguments);
}

GPUCOLL_OUT_OF_LINE static gpucoll_status_t launch_long(const gpucoll_launch_t *launch)
{
    batch_t batch;

    batch.arguments.reduction = launch->plan->shape.reduction;
    batch.arguments.sums_in_floats = gpucoll_sums_in_floats(&launch->plan->shape);
    empty(&batch);
    for (uint32_t i = 0; i < launch->stage->move_count; i++) {
        const gpucoll_move_t *move = &launch->stage->moves[i];

        if (batch.arguments.move_count == GPUCOLL_MAX_MOVES ||
            batch.address_count + move->source_count + move->destination_count >
                GPUCOLL_MAX_ADDRESSES) {
            GPUCOLL_TRY(launch_batch(launch, &batch, false));
            empty(&batch);
        }
        add(&batch, launch->plan, move);
    }
    return launch_batch(launch, &batch, true);
}

gpucoll_status_t gpucoll_launch_moves(const gpucoll_launch_t *launch)
{
    gpucoll_stage_launch_t *stage = launch->stage;
    gpucoll_short_move_arguments_t *arguments = &stage->short_moves;
    uint64_t bits = 0;

    for (size_t i = 0; i < stage->short_count; i++) {
        arguments->addresses[i] = *stage->short_places[i].base + stage->short_places[i].offset;
        bits |= arguments->addresses[i];
    }
    if (stage->short_count == 0 || bits % sizeof(uint32_t) != 0) {
        return launch_long(launch);
    }
    arguments->frame = launch->frame;
    arguments->aligned = bits % GPUCOLL_VECTOR_BYTES == 0;
    return gpucoll_queue_launch(launch->queue, GPUCOLL_KERNEL_SHORT_MOVE, stage->short_blocks,
                                arguments);
}

static gpucoll_status_t launch_repacks(const gpucoll_launch_t *launch,
                                       gpucoll_repack_batch_t *batch, bool is_last)
{
    const unsigned blocks = gpucoll_repacks_seal(batch, sms_of(launch));

    batch->arguments.frame = launch->frame;
    batch->arguments.frame.reports &= is_last;
    return gpucoll_queue_launch(launch->queue, GPUCOLL_KERNEL_REPACK, blocks, &batch->arguments);
}

/* If some block is not contiguous: one repack for each destination. */
gpucoll_status_t gpucoll_launch_repacks(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    gpucoll_repack_batch_t batch = {0};

    for (uint32_t i = 0; i < launch->stage->move_count; i++) {
        const gpucoll_move_t *move = &launch->stage->moves[i];
        const gpucoll_place_t *places = &plan->schedule.places[move->first_place];

        for (uint32_t j = 1; j <= move->destination_count; j++) {
            if (gpucoll_repacks_are_full(&batch)) {
                GPUCOLL_TRY(launch_repacks(launch, &batch, false));
            }
            gpucoll_repacks_add(&batch, gpucoll_place_locate(plan, places[0]),
                                gpucoll_place_locate(plan, places[j]), move->bytes);
        }
    }
    return launch_repacks(launch, &batch, true);
}

/* Ranks start at different destinations, so that they do not all write to one GPU at once. */
static gpucoll_status_t copy(const gpucoll_intranode_plan_t *plan, const gpucoll_move_t *move,
                             CUstream stream)
{
    const gpucoll_place_t *places = &plan->schedule.places[move->first_place];
    uint64_t source = gpucoll_place_address(plan, places[0]);
    uint32_t first = 0;

    while (first < move->destination_count && places[1 + first].rank < plan->rank) {
        first++;
    }
    for (uint32_t i = 0; i < move->destination_count; i++) {
        const gpucoll_place_t to = places[1 + (first + i) % move->destination_count];
        const uint64_t destination = gpucoll_place_address(plan, to);

        GPUCOLL_TRY(GPUCOLL_CUDA(cuMemcpyAsync, destination, source, move->bytes, stream));
        /* Our own copy saves fetching it again. */
        source = to.rank == plan->rank && places[0].rank != plan->rank ? destination : source;
    }
    return GPUCOLL_OK;
}

/* As copies on the stream, which also writes the outcome: no kernel runs. */
gpucoll_status_t gpucoll_launch_copies(const gpucoll_launch_t *launch)
{
    gpucoll_queue_t *queue = launch->queue;
    const uint32_t count = launch->stage->move_count;
    gpucoll_status_t status = GPUCOLL_OK;

    for (uint32_t i = 0; status == GPUCOLL_OK && i < count; i++) {
        status =
            copy(launch->plan, &launch->stage->moves[(i + (uint32_t)launch->plan->rank) % count],
                 queue->stream);
    }
    gpucoll_queue_expect(queue, 1);
    if (status == GPUCOLL_OK) {
        status =
            GPUCOLL_CUDA(cuStreamWriteValue64, queue->stream, (uint64_t)queue->mailbox->reports,
                         GPUCOLL_OUTCOME_DONE, CU_STREAM_WRITE_VALUE_DEFAULT);
    }
    /* Copies that were enqueued before a failure must be over when the call returns. */
    if (status != GPUCOLL_OK) {
        gpucoll_driver.cuStreamSynchronize(queue->stream);
    }
    return status;
}
