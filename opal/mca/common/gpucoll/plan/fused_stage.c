/*
 * A standard call as one fused kernel a rank, through leased scratch. No rank reaches another's
 * buffers, so it serves any GPU memory. In LL it moves flagged packets, and a call too long for
 * those takes several passes. In Simple it moves chunks of a call of any length.
 *
 * Both add in rank order, as zero-copy does, and so give the same bits.
 */
#include "opal/mca/common/gpucoll/plan/fused_stage.h"

static int sharers_of(const gpucoll_shape_t *shape)
{
    return howmany(shape->size, shape->fabric->gpus);
}

/* Leased scratch holds flagged packets or plain chunks, and never both. */
gpucoll_fused_scratch_t gpucoll_fused_leased_scratch(const gpucoll_shape_t *shape,
                                                     gpucoll_protocol_t protocol)
{
    gpucoll_fused_scratch_t scratch =
        gpucoll_fused_scratch_for(shape->size, shape->sm_count * sharers_of(shape),
                                  sharers_of(shape), shape->preferences->channels);

    scratch.packet_channels = protocol == GPUCOLL_PROTOCOL_LL ? scratch.packet_channels : 0;
    return scratch;
}

bool gpucoll_fused_is_possible(const gpucoll_shape_t *shape)
{
    return shape->size > 1 && shape->size <= GPUCOLL_MAX_FAN && shape->bytes > 0 &&
           gpucoll_all_reach_own_buffers(shape);
}

void gpucoll_fused_count_effort(const gpucoll_shape_t *shape, gpucoll_fused_work_t work,
                                gpucoll_choice_t *choice, gpucoll_effort_t *effort)
{
    /* While they wait, they take room from the work that they wait for. */
    const int most_waiting_blocks = MIN(shape->sm_count + shape->sm_count / 4, 40);

    choice->launches_early =
        (int)work.cut.blocks <= most_waiting_blocks && (shape->has_mps || sharers_of(shape) == 1);
    choice->sequence_span = 1;
    effort->spins = true;
    effort->launchers = shape->size;
    effort->traffic = GPUCOLL_TO_ALL;
    effort->hops = work.phases;
    /* The fabric divides a lone GPU's memory among its ranks, but not a GPU's links. */
    effort->link_bytes =
        (double)work.part_bytes * work.parts * (shape->fabric->gpus > 1 ? sharers_of(shape) : 1);
    if (work.cut.chunk_bytes > 0) {
        choice->channels = (int)work.cut.blocks;
        choice->chunk_bytes = work.cut.chunk_bytes;
        choice->loops = howmany(work.cut.chunks, work.cut.blocks);
        choice->sequence_span = choice->loops + work.phases;
        effort->steps = 1;
        effort->chunks = work.parts + 1;
    }
}

static gpucoll_fused_stage_t stage_for(const gpucoll_shape_t *shape, gpucoll_protocol_t protocol,
                                       uint64_t bytes)
{
    gpucoll_fused_stage_t stage = {.scratch = gpucoll_fused_leased_scratch(shape, protocol)};

    stage.fused = gpucoll_fused_plan(stage.scratch, shape->pattern, shape->root, bytes);
    stage.cut = gpucoll_fused_cut(stage.scratch, &stage.fused);
    return stage;
}

bool gpucoll_fused_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                       gpucoll_effort_t *effort)
{
    const bool in_packets = choice->protocol == GPUCOLL_PROTOCOL_LL;

    if (!gpucoll_fused_is_possible(shape) || !gpucoll_blocks_are_even(shape)) {
        return false;
    }
    gpucoll_fused_stage_t stage = stage_for(shape, choice->protocol, shape->bytes);

    while (in_packets && stage.cut.chunk_bytes != 0) {
        choice->fragment_bytes = gpucoll_slice_bytes(choice->fragment_bytes, 2);
        stage = stage_for(shape, choice->protocol, choice->fragment_bytes);
    }
    const uint32_t phases = stage.fused.destinations.count > 0 ? 2 : 1;
    /* Within one GPU, what all ranks read is written once. */
    const uint32_t parts =
        shape->pattern == GPUCOLL_BROADCAST && gpucoll_fused_is_on_one_gpu(stage.scratch)
            ? 1
            : phases * ((uint32_t)shape->size - 1);

    choice->passes = howmany(shape->bytes, choice->fragment_bytes);
    gpucoll_fused_count_effort(
        shape, (gpucoll_fused_work_t){stage.cut, stage.fused.part_bytes, parts, phases}, choice,
        effort);
    return true;
}

void gpucoll_fused_build(const gpucoll_request_t *request)
{
    const gpucoll_shape_t *shape = request->shape;
    const gpucoll_member_t *member = &shape->members[request->rank];
    gpucoll_schedule_t *schedule = request->schedule;
    gpucoll_fused_t *fused = &schedule->fused.fused;

    gpucoll_schedule_add_stage(schedule, GPUCOLL_STAGE_FUSED, request->choice->protocol, true);
    schedule->fused =
        stage_for(shape, request->choice->protocol, gpucoll_fragment_part(request, shape->bytes));
    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        schedule->own_places[side] =
            (gpucoll_place_t){request->rank, side, 0, gpucoll_fragment_start(request)};
    }
    if (member->sides[GPUCOLL_INPUT].count > 1) {
        fused->input_stride = (uint64_t)member->sides[GPUCOLL_INPUT].stride;
    }
    if (member->sides[GPUCOLL_OUTPUT].count > 1) {
        fused->output_stride = (uint64_t)member->sides[GPUCOLL_OUTPUT].stride;
    }
    if (member->in_place && shape->pattern == GPUCOLL_GATHER) {
        schedule->own_places[GPUCOLL_INPUT].space = GPUCOLL_OUTPUT;
        schedule->own_places[GPUCOLL_INPUT].block = (uint32_t)request->rank;
    } else if (member->in_place && shape->pattern == GPUCOLL_SCATTER) {
        fused->skipped_rank = (uint8_t)request->rank;
    }
}
