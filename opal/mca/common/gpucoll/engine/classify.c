/* Finds out where a call's buffers live, checks their bounds, and words this rank's vote. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <inttypes.h>
#include <stdlib.h>

#include "opal/mca/common/gpucoll/memory/import.h"

/* Below this, bouncing costs less than mapping and unmapping an allocation too large to keep. */
enum { BYTES_WORTH_A_PASSING_MAPPING = 256 << 20 };

enum { PAGE_BYTES = 4096 };

typedef struct survey {
    const gpucoll_block_t *block;
    bool absolute;
    const char *name;
    gpucoll_allocation_t first; /* on a GPU */
    gpucoll_allocation_t latest;
    bool on_host;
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

static gpucoll_status_t survey_row(survey_t *survey, gpucoll_span_t row)
{
    gpucoll_allocation_t *found = &survey->latest;

    if (row.address >= found->base && row.address + row.bytes <= found->base + found->bytes) {
        return GPUCOLL_OK;
    }
    if (gpucoll_span_classify(row.address, row.bytes, found) < row.bytes) {
        return overrun(survey, found, row);
    }
    if (found->kind == GPUCOLL_MEMORY_HOST) {
        survey->on_host = true;
    } else if (survey->first.kind == GPUCOLL_MEMORY_HOST) {
        survey->first = *found;
    } else {
        survey->several_allocations |= found->id != survey->first.id;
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
            survey, (gpucoll_span_t){survey->block->address + (uint64_t)offset, run->bytes}));
    }
    return GPUCOLL_OK;
}

/* A layout's rows may lie in several allocations, but only absolute ones in host memory as well. */
static gpucoll_status_t survey_block(survey_t *survey)
{
    const gpucoll_block_t *block = survey->block;
    const gpucoll_span_t span = gpucoll_block_span(block);

    if (block->layout == NULL) {
        return survey_row(survey, span);
    }
    if (!survey->absolute) {
        const uint64_t first_byte = block->address + (uint64_t)block->layout->runs[0].offset;
        GPUCOLL_TRY(survey_row(survey, (gpucoll_span_t){first_byte, 1}));
        if (survey->on_host ||
            (span.address >= survey->first.base &&
             span.address + span.bytes <= survey->first.base + survey->first.bytes)) {
            return GPUCOLL_OK;
        }
    }
    GPUCOLL_TRY(gpucoll_block_walk(block, 0, block->bytes, survey_run, survey));
    return survey->on_host && !survey->absolute ? overrun(survey, &survey->first, span)
                                                : GPUCOLL_OK;
}

static bool worth_mapping(const gpucoll_op_t *op, const survey_t *survey,
                          const gpucoll_context_t *context)
{
    return op->track->settings->map_buffers && survey->first.kind != GPUCOLL_MEMORY_PRIVATE &&
           !survey->several_allocations &&
           (gpucoll_import_is_kept(context, survey->first.bytes) ||
            survey->block->bytes >= BYTES_WORTH_A_PASSING_MAPPING);
}

static gpucoll_status_t classify_side(gpucoll_op_t *op, gpucoll_space_t side)
{
    survey_t survey = {.block = &op->call->sides[side],
                       .absolute = op->call->absolute[side],
                       .name = side == GPUCOLL_INPUT ? "send" : "receive"};
    gpucoll_vote_t *vote = &op->vote;

    GPUCOLL_TRY(survey_block(&survey));
    if (survey.first.kind == GPUCOLL_MEMORY_HOST) {
        vote->reach[side] = GPUCOLL_REACH_HOST;
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpucoll_context_of(&survey.first, &op->contexts[side]));
    vote->scattered |= survey.on_host || survey.several_contexts ||
                       (op->context != NULL && op->context != op->contexts[side]);
    op->context = op->contexts[side];
    vote->gpu = op->context->gpu;
    vote->sm_count = (uint32_t)op->context->sm_count;
    vote->reach[side] =
        worth_mapping(op, &survey, op->context) ? GPUCOLL_REACH_MAPPED : GPUCOLL_REACH_OWN;
    vote->regions[side] = (gpucoll_region_t){survey.first.id, survey.block->address};
    return GPUCOLL_OK;
}

/* Windows need elements that follow each other, several to a staging buffer. */
static void describe_elements(const gpucoll_call_t *call, gpucoll_vote_t *vote)
{
    const gpucoll_layout_t *layout = call->sides[GPUCOLL_OUTPUT].layout;
    const int64_t extent = layout != NULL ? layout->extent : (int64_t)call->element_bytes;

    if (extent <= GPUCOLL_STAGING_BYTES / 4 &&
        (layout == NULL || layout->high - layout->low <= extent)) {
        vote->element_bytes = (uint32_t)call->element_bytes;
        vote->element_extent = (uint32_t)extent;
    }
}

/* The short way for a run of host calls. Scalars on a stack often share a page, and an answer. */
static bool is_all_pageable(const gpucoll_call_t *call)
{
    const uint64_t input = call->sides[GPUCOLL_INPUT].address;
    const uint64_t output = call->sides[GPUCOLL_OUTPUT].address;

    return call->sides[GPUCOLL_OUTPUT].layout == NULL && gpucoll_pointer_is_pageable(output) &&
           (input / PAGE_BYTES == output / PAGE_BYTES || gpucoll_pointer_is_pageable(input));
}

gpucoll_status_t gpucoll_op_classify(gpucoll_op_t *op)
{
    const gpucoll_call_t *call = op->call;
    gpucoll_vote_t *vote = &op->vote;

    vote->collective = (uint8_t)call->collective;
    vote->reduction = call->reduction;
    vote->bytes = call->sides[GPUCOLL_OUTPUT].bytes;
    vote->span = gpucoll_block_span(&call->sides[GPUCOLL_OUTPUT]).bytes;
    describe_elements(call, vote);
    if (op->track->on_host_lately && is_all_pageable(call)) {
        vote->reach[GPUCOLL_INPUT] = GPUCOLL_REACH_HOST;
        vote->reach[GPUCOLL_OUTPUT] = GPUCOLL_REACH_HOST;
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(classify_side(op, GPUCOLL_OUTPUT));
    atomic_store_explicit(&op->track->on_host_lately, op->context == NULL, memory_order_relaxed);
    if (!call->in_place) {
        return classify_side(op, GPUCOLL_INPUT);
    }
    vote->reach[GPUCOLL_INPUT] = vote->reach[GPUCOLL_OUTPUT];
    vote->regions[GPUCOLL_INPUT] = vote->regions[GPUCOLL_OUTPUT];
    op->contexts[GPUCOLL_INPUT] = op->contexts[GPUCOLL_OUTPUT];
    return GPUCOLL_OK;
}
