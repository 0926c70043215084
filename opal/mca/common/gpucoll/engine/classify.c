/* Finds out where a call's buffers live, and checks their bounds. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <inttypes.h>
#include <stdlib.h>

#include "opal/mca/common/gpucoll/memory/import.h"

/* Below this, bouncing costs less than mapping and unmapping an allocation too large to keep. */
enum { BYTES_WORTH_A_PASSING_MAPPING = 256 << 20 };

typedef struct survey {
    gpucoll_block_t block; /* the one being looked at */
    uint64_t bytes;        /* of all so far */
    bool irregular;
    bool absolute;
    bool padded; /* its gaps are only the padding of pairs, which kernels step over */
    const char *name;
    gpucoll_allocation_t first; /* on a GPU */
    gpucoll_allocation_t latest;
    bool on_host;
    bool pinned;
    bool block_on_host;
    bool several_allocations;
    bool several_contexts;
} survey_t;

static gpucoll_status_t overrun(const survey_t *survey, const gpucoll_allocation_t *allocation,
                                gpucoll_span_t span)
{
    return gpucoll_fail(GPUCOLL_ERR_BUFFER,
                        "the %s buffer covers %" PRIu64 " bytes from 0x%" PRIx64
                        ", but its GPU allocation is %" PRIu64 " bytes from 0x%" PRIx64,
                        survey->name, span.bytes, span.address, allocation->bytes,
                        allocation->base);
}

static bool holds(const gpucoll_allocation_t *allocation, gpucoll_span_t span)
{
    return span.address >= allocation->base &&
           span.address + span.bytes <= allocation->base + allocation->bytes;
}

static gpucoll_status_t survey_row(survey_t *survey, gpucoll_span_t row)
{
    gpucoll_allocation_t *found = &survey->latest;

    if (holds(found, row)) {
        return GPUCOLL_OK;
    }
    if (gpucoll_span_classify(row.address, row.bytes, found) < row.bytes) {
        return overrun(survey, found, row);
    }
    if (found->kind == GPUCOLL_MEMORY_HOST) {
        survey->on_host = true;
        survey->pinned |= found->pinned;
        survey->block_on_host = true;
    } else if (survey->first.kind == GPUCOLL_MEMORY_HOST) {
        survey->first = *found;
    } else {
        survey->several_allocations |= found->id != survey->first.id || !holds(found, row);
        survey->several_contexts |=
            found->context != survey->first.context || found->ordinal != survey->first.ordinal;
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t survey_run(void *state, const gpucoll_run_t *run, uint64_t packed_pitch)
{
    survey_t *survey = state;

    (void)packed_pitch;
    for (uint64_t row = 0; row < run->rows; row++) {
        const int64_t offset = run->offset + (int64_t)row * run->pitch;
        GPUCOLL_TRY(survey_row(
            survey, (gpucoll_span_t){survey->block.address + (uint64_t)offset, run->bytes}));
    }
    return GPUCOLL_OK;
}

/* A layout's rows may lie in several allocations, but only absolute ones in host memory as well. */
static gpucoll_status_t survey_block(survey_t *survey, gpucoll_block_t block)
{
    const gpucoll_span_t span = gpucoll_block_span(&block);

    if (block.bytes == 0) {
        return GPUCOLL_OK;
    }
    survey->block = block;
    survey->block_on_host = false;
    survey->bytes += block.bytes;
    if (block.layout == NULL || survey->padded) {
        return survey_row(survey, span);
    }
    survey->irregular |= block.layout->strides.run_count > 0;
    GPUCOLL_TRY(survey_row(
        survey, (gpucoll_span_t){block.address + (uint64_t)block.layout->runs[0].offset, 1}));
    if (holds(&survey->latest, span) || (survey->block_on_host && !survey->absolute)) {
        return GPUCOLL_OK;
    }
    const gpucoll_allocation_t start = survey->latest;
    GPUCOLL_TRY(gpucoll_block_walk(&block, 0, block.bytes, survey_run, survey));
    return survey->block_on_host && !survey->absolute ? overrun(survey, &start, span) : GPUCOLL_OK;
}

static gpucoll_status_t survey_side(survey_t *survey, const gpucoll_side_t *side)
{
    gpucoll_block_t whole = side->first;

    /* Even blocks follow each other, so they are one long block. */
    if (side->listed == NULL) {
        whole.bytes *= side->count;
        return survey_block(survey, whole);
    }
    for (uint32_t i = 0; i < side->count; i++) {
        GPUCOLL_TRY(survey_block(survey, side->listed[i]));
    }
    /* Displacements that lead from a GPU buffer to no known memory lead out of it. */
    if (survey->on_host && survey->first.kind != GPUCOLL_MEMORY_HOST && !survey->absolute) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER,
                            "a block of the %s buffer lies outside its GPU allocation of %" PRIu64
                            " bytes",
                            survey->name, survey->first.bytes);
    }
    return GPUCOLL_OK;
}

static bool worth_mapping(const gpucoll_op_t *op, const survey_t *survey)
{
    /* Peers cannot read the table of an irregular layout. */

    return gpucoll_op_may_lend_buffers(op) && survey->first.kind != GPUCOLL_MEMORY_PRIVATE &&
           !survey->several_allocations && !survey->irregular &&
           (gpucoll_import_is_kept(op->context, survey->first.bytes) ||
            survey->bytes >= BYTES_WORTH_A_PASSING_MAPPING);
}

static gpucoll_status_t classify_side(gpucoll_op_t *op, gpucoll_space_t side)
{
    const bool receives = side == GPUCOLL_OUTPUT || op->call->in_place;
    survey_t survey = {.absolute = op->call->sides[side].absolute,
                       .padded = op->call->reduction.type != GPUCOLL_TYPE_NONE,
                       .name = receives ? "receive" : "send"};
    gpucoll_vote_t *vote = &op->vote;

    GPUCOLL_TRY(survey_side(&survey, &op->call->sides[side]));
    op->pinned |= survey.pinned;
    if (survey.first.kind == GPUCOLL_MEMORY_HOST) {
        vote->reach[side] = survey.on_host ? GPUCOLL_REACH_HOST : GPUCOLL_REACH_NONE;
        vote->scattered |= op->call->pattern == GPUCOLL_REDUCE_LOCAL;
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpucoll_context_of(&survey.first, &op->contexts[side]));
    const bool mixed = survey.on_host || survey.several_contexts;

    vote->scattered |= (mixed && gpucoll_pattern_reduces(op->call->pattern)) ||
                       (op->context != NULL && op->context != op->contexts[side]);
    op->context = op->contexts[side];
    vote->gpu = op->context->gpu;
    vote->sm_count = (uint16_t)op->context->sm_count;
    vote->reach[side] = worth_mapping(op, &survey) ? GPUCOLL_REACH_MAPPED : GPUCOLL_REACH_OWN;
    /* The driver's copies reach all that an absolute layout names, so it passes for host memory. */
    vote->reach[side] = mixed ? GPUCOLL_REACH_HOST : vote->reach[side];
    vote->bindable[side] = vote->reach[side] == GPUCOLL_REACH_MAPPED &&
                           survey.first.kind == GPUCOLL_MEMORY_VMM &&
                           survey.first.base % GPUCOLL_GRANULE_BYTES == 0;
    vote->sides[side].region.id = survey.first.id;
    if (vote->listed[side]) {
        vote->sides[side].region.address = survey.first.base;
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_op_classify(gpucoll_op_t *op)
{
    gpucoll_sheet_summarize(op);
    GPUCOLL_TRY(classify_side(op, GPUCOLL_OUTPUT));
    return classify_side(op, GPUCOLL_INPUT);
}

void gpucoll_op_classify_again(gpucoll_op_t *op)
{
    if (op->result->status == GPUCOLL_ERR_NO_MEMORY) {
        gpucoll_reserve_spend();
    }
    op->result->status = GPUCOLL_OK;
    gpucoll_op_record(op, gpucoll_op_classify(op));
}
