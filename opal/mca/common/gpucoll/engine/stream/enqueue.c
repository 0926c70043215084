/* Checks an enqueued call, and makes its buffers contiguous for as long as it runs. */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/engine/op.h"
#include "opal/mca/common/gpucoll/observe/text.h"

/* Even blocks follow each other, so they are one long block. */
static gpucoll_block_t whole_of(const gpucoll_side_t *side)
{
    gpucoll_block_t whole = side->first;

    whole.bytes *= side->count;
    return whole;
}

uint64_t gpucoll_convoy_bytes_of(const gpucoll_call_t *call)
{
    return MAX(whole_of(&call->sides[GPUCOLL_INPUT]).bytes,
               whole_of(&call->sides[GPUCOLL_OUTPUT]).bytes);
}

static gpucoll_status_t check_buffer(const gpucoll_convoy_t *convoy, const gpucoll_block_t *block,
                                     const char *name)
{
    const gpucoll_span_t span = gpucoll_block_span(block);
    gpucoll_allocation_t allocation;

    if (gpucoll_span_classify(span.address, span.bytes, &allocation) < span.bytes) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER,
                            "the %s buffer covers %" PRIu64 " bytes from 0x%" PRIx64
                            ", but its GPU allocation is %" PRIu64 " bytes from 0x%" PRIx64,
                            name, span.bytes, span.address, allocation.bytes, allocation.base);
    }
    if (allocation.kind == GPUCOLL_MEMORY_HOST) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER,
                            "the %s buffer is host memory, and an enqueued call needs GPU memory",
                            name);
    }
    /* Peers have enqueued their part, so a driver that will not say is no reason to refuse. */
    if (allocation.refusal != CUDA_SUCCESS) {
        return GPUCOLL_OK;
    }
    if (allocation.context != NULL ? allocation.context != convoy->context->handle
                                   : allocation.ordinal != convoy->context->device) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER,
                            "the %s buffer belongs to another GPU or context than the stream",
                            name);
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t check(const gpucoll_convoy_t *convoy, const gpucoll_call_t *call)
{
    const gpucoll_side_t *input = &call->sides[GPUCOLL_INPUT];
    const gpucoll_side_t *output = &call->sides[GPUCOLL_OUTPUT];

    if (input->count > 0 && output->count > 0 && input->first.bytes != output->first.bytes) {
        return gpucoll_fail(input->first.bytes > output->first.bytes ? GPUCOLL_ERR_TRUNCATED
                                                                     : GPUCOLL_ERR_MISMATCH,
                            "it sends blocks of %" PRIu64 " bytes and expects blocks of %" PRIu64,
                            input->first.bytes, output->first.bytes);
    }
    if (convoy->ferry != NULL && convoy->wish.settings->preferences.reproducible &&
        gpucoll_reduction_rounds(call->reduction)) {
        return gpucoll_fail(GPUCOLL_ERR_ARGUMENT,
                            "coll_gpucoll_reproducible is set, and across nodes only the standard "
                            "calls reduce in rank order");
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        const gpucoll_block_t whole = whole_of(&call->sides[side]);

        if (whole.bytes > 0) {
            GPUCOLL_TRY(check_buffer(
                convoy, &whole, side == GPUCOLL_OUTPUT || call->in_place ? "receive" : "send"));
        }
    }
    return GPUCOLL_OK;
}

/* A reduction's blocks keep their padding, which kernels step over. */
static uint64_t block_bytes(const gpucoll_call_t *call)
{
    const gpucoll_block_t *block =
        &call->sides[call->sides[GPUCOLL_INPUT].count > 0 ? GPUCOLL_INPUT : GPUCOLL_OUTPUT].first;

    return gpucoll_pattern_reduces(call->pattern) && block->layout != NULL
               ? block->bytes / block->layout->size * (uint64_t)block->layout->extent
               : block->bytes;
}

static gpucoll_errand_t errand_of(gpucoll_convoy_t *convoy, const gpucoll_call_t *call)
{
    const uint64_t bytes = block_bytes(call);
    const uint64_t what = (uint64_t)call->root << 32 | (uint64_t)call->kind << 16 |
                          (uint64_t)call->reduction.type << 8 | call->reduction.op;

    return (gpucoll_errand_t){.convoy = convoy,
                              .label = {++convoy->calls, gpucoll_convoy_bytes_of(call), call->kind,
                                        (uint32_t)(gpucoll_mix(what, bytes) >> 32)},
                              .pattern = call->pattern,
                              .root = call->root,
                              .reduction = call->reduction,
                              .buffers = {call->sides[GPUCOLL_INPUT].first.address,
                                          call->sides[GPUCOLL_OUTPUT].first.address},
                              .bytes = bytes,
                              .overwrites_parts =
                                  call->in_place && (call->pattern == GPUCOLL_ALLTOALL ||
                                                     call->pattern == GPUCOLL_REDUCE_SCATTER)};
}

static gpucoll_status_t run(const gpucoll_errand_t *errand)
{
    const gpucoll_convoy_t *convoy = errand->convoy;

    if (convoy->ferry != NULL) {
        return gpucoll_errand_cross(errand);
    }
    const gpucoll_relay_t relay =
        gpucoll_relay_plan(convoy->lane, errand->pattern, errand->root, errand->bytes);

    return gpucoll_errand_relay(errand, &relay, errand->buffers[GPUCOLL_INPUT],
                                errand->buffers[GPUCOLL_OUTPUT]);
}

static gpucoll_status_t repack(const gpucoll_errand_t *errand, const gpucoll_block_t *block,
                               gpucoll_space_t side)
{
    const gpucoll_queue_t queue = {.context = errand->convoy->context,
                                   .stream = errand->convoy->wish.stream};

    return gpucoll_copy(&(gpucoll_copy_t){.block = block,
                                          .bytes = block->bytes,
                                          .host = errand->buffers[side],
                                          .packed = true,
                                          .to_host = side == GPUCOLL_INPUT},
                        &queue);
}

/* Peers may have other datatypes, so packing must change nothing that they see of the call. */
static gpucoll_status_t run_packed(gpucoll_errand_t *errand, const gpucoll_call_t *call)
{
    const gpucoll_block_t input = whole_of(&call->sides[GPUCOLL_INPUT]);
    const gpucoll_block_t output = whole_of(&call->sides[GPUCOLL_OUTPUT]);
    const uint64_t input_room = input.layout != NULL ? (input.bytes | 0xff) + 1 : 0;
    const uint64_t output_room = output.layout != NULL ? output.bytes : 0;
    CUstream stream = errand->convoy->wish.stream;
    gpucoll_status_t status = GPUCOLL_OK;
    CUdeviceptr room;

    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemAllocAsync, &room, input_room + output_room, stream));
    errand->path->note = "packed";
    if (input_room > 0) {
        errand->buffers[GPUCOLL_INPUT] = room;
        status = repack(errand, &input, GPUCOLL_INPUT);
    }
    errand->buffers[GPUCOLL_OUTPUT] = output_room > 0 ? room + input_room : output.address;
    status = status == GPUCOLL_OK ? run(errand) : status;
    status =
        status == GPUCOLL_OK && output_room > 0 ? repack(errand, &output, GPUCOLL_OUTPUT) : status;
    gpucoll_driver.cuMemFreeAsync(room, stream);
    return status;
}

static bool needs_packing(const gpucoll_call_t *call)
{
    return !gpucoll_pattern_reduces(call->pattern) &&
           (call->sides[GPUCOLL_INPUT].first.layout != NULL ||
            call->sides[GPUCOLL_OUTPUT].first.layout != NULL);
}

/* The communicator may be gone by the time that a report needs its name. */
static void note_title(gpucoll_convoy_t *convoy, const gpucoll_object_t *object)
{
    if (convoy->title[0] == 0 ||
        (object->name[0] != 0 && strcmp(convoy->title, object->name) != 0)) {
        pthread_mutex_lock(&convoy->failure_lock);
        gpucoll_object_name(object, convoy->title);
        pthread_mutex_unlock(&convoy->failure_lock);
    }
}

static gpucoll_status_t launch(gpucoll_errand_t *errand, const gpucoll_call_t *call)
{
    gpucoll_convoy_t *convoy = errand->convoy;
    gpucoll_status_t status = gpucoll_convoy_status(convoy);

    if (status == GPUCOLL_OK && errand->bytes > 0) {
        const gpucoll_visit_t visit = gpucoll_context_enter(convoy->context);

        status = needs_packing(call) ? run_packed(errand, call) : run(errand);
        if (status == GPUCOLL_OK) {
            status =
                gpucoll_convoy_note_call(convoy, convoy->ferry == NULL && !needs_packing(call));
        }
        gpucoll_context_leave(visit);
        /* Some of its kernels may be missing, so that later ones would be out of step. */
        gpucoll_convoy_fail(convoy, status);
    }
    convoy->failure_returned |= status != GPUCOLL_OK;
    return status;
}

gpucoll_status_t gpucoll_convoy_enqueue(gpucoll_convoy_t *convoy, const gpucoll_call_t *call,
                                        const gpucoll_object_t *object, gpucoll_path_t *path)
{
    gpucoll_errand_t errand = errand_of(convoy, call);
    gpucoll_activity_t activity = {.call = convoy->wish.kind_names[call->kind],
                                   .object = *object,
                                   .sequence = errand.label.number,
                                   .bytes = gpucoll_convoy_bytes_of(call),
                                   .peer = GPUCOLL_NO_PEER};

    *path = (gpucoll_path_t){.algorithm = "relay",
                             .protocol = "-",
                             .transport = convoy->lane_on_gpu != 0 ? "ipc" : "shm",
                             .note = ""};
    errand.path = path;
    note_title(convoy, object);
    gpucoll_activity_begin(&activity);
    gpucoll_status_t status = check(convoy, call);

    status = status == GPUCOLL_OK ? launch(&errand, call) : status;
    gpucoll_activity_end(&activity, path, status != GPUCOLL_OK);
    return status;
}
