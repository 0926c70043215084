/*
 * Waits for a convoy's calls and for nothing else. The program may have destroyed their stream, and
 * an event behind each relay would keep the next from starting early. But every block of a relay
 * counts itself in the ledger as it ends. Only a call that ends in something else leaves an event.
 */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <sched.h>

#include "opal/mca/common/gpucoll/memory/copy.h"

gpucoll_status_t gpucoll_convoy_note_call(gpucoll_convoy_t *convoy, bool by_relay)
{
    CUstreamCaptureStatus capture;

    if (convoy->captured) {
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(GPUCOLL_CUDA(cuStreamIsCapturing, convoy->wish.stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        convoy->captured = true;
        return GPUCOLL_OK;
    }
    return by_relay ? GPUCOLL_OK
                    : GPUCOLL_CUDA(cuEventRecord, convoy->queue->event, convoy->wish.stream);
}

static gpucoll_status_t test_calls(const gpucoll_convoy_t *convoy, uint64_t launched_blocks)
{
    gpucoll_relay_tally_t tallies[GPUCOLL_RELAY_CHANNELS];
    const gpucoll_block_t block = {convoy->ledger + offsetof(gpucoll_ledger_t, tallies),
                                   sizeof tallies, NULL};
    uint64_t ended_blocks = 0;

    GPUCOLL_TRY(GPUCOLL_CUDA(cuEventQuery, convoy->queue->event));
    GPUCOLL_TRY(gpucoll_copy_now(
        convoy->context, &(gpucoll_copy_t){&block, 0, block.bytes, (uint64_t)tallies, true, true}));
    for (int channel = 0; channel < GPUCOLL_RELAY_CHANNELS; channel++) {
        ended_blocks += tallies[channel].calls;
    }
    return ended_blocks >= launched_blocks ? GPUCOLL_OK : GPUCOLL_BUSY;
}

gpucoll_status_t gpucoll_convoy_await_calls(gpucoll_convoy_t *convoy)
{
    const uint64_t launched_blocks = convoy->relay_blocks;
    gpucoll_status_t status = GPUCOLL_BUSY;

    if (!gpucoll_context_lives(convoy->context)) {
        return GPUCOLL_OK;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(convoy->context);

    /* After a failure, blocks end without counting themselves. */
    while (!convoy->captured && gpucoll_convoy_status(convoy) == GPUCOLL_OK &&
           (status = test_calls(convoy, launched_blocks)) == GPUCOLL_BUSY) {
        sched_yield();
    }
    if (status != GPUCOLL_OK) {
        status = gpucoll_driver_status(gpucoll_driver.cuCtxSynchronize(), "cuCtxSynchronize");
    }
    gpucoll_context_leave(visit);
    return status;
}
