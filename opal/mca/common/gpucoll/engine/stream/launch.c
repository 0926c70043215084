/* Turns the stages of an enqueued call into kernels on the program's stream. */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <string.h>

#include "opal/mca/common/gpucoll/engine/nodes/mooring.h"
#include "opal/mca/common/gpucoll/engine/op.h"

/* With no budget, its waits last until they are aborted. */
static gpucoll_frame_t frame_of(const gpucoll_convoy_t *convoy)
{
    return (gpucoll_frame_t){.control = convoy->ledger,
                             .mailbox = convoy->notes_on_gpu,
                             .sequence = 1,
                             .flag_mask = UINT32_MAX};
}

static gpucoll_status_t launch(const gpucoll_convoy_t *convoy, gpucoll_kernel_t kernel,
                               unsigned blocks, void *arguments)
{
    return gpucoll_context_launch(convoy->context, kernel, blocks, convoy->wish.stream, arguments);
}

gpucoll_status_t gpucoll_errand_relay(const gpucoll_errand_t *errand, const gpucoll_relay_t *relay,
                                      uint64_t input, uint64_t output)
{
    gpucoll_convoy_t *convoy = errand->convoy;
    const gpucoll_settings_t *settings = convoy->wish.settings;
    const uint64_t addresses = input | output | relay->input_stride | relay->output_stride |
                               relay->input_pitch | relay->output_pitch | GPUCOLL_VECTOR_BYTES;
    gpucoll_relay_arguments_t arguments = {
        .frame = frame_of(convoy),
        .label = errand->label,
        .relay = *relay,
        .lane = convoy->lane,
        .cut = gpucoll_relay_cut(convoy->lane, relay),
        .seat = (uint32_t)convoy->seat,
        .reduction = errand->reduction,
        .unit = errand->reduction.padding == 0 ? (uint8_t)(addresses & -addresses) : 1,
        .sums_in_floats =
            gpucoll_sums_halves(errand->reduction) && !settings->preferences.reproducible,
        .input = input,
        .output = output,
        .reached = {errand->overwrites_parts
                        ? UINT64_MAX
                        : gpucoll_relay_reach(relay, convoy->seat, GPUCOLL_INPUT),
                    gpucoll_relay_reach(relay, convoy->seat, GPUCOLL_OUTPUT)}};
    const bool is_short = arguments.cut.chunk_bytes == 0;

    arguments.frame.flag_mask = settings->flag_mask;
    memcpy(arguments.lanes, convoy->lanes.addresses, sizeof arguments.lanes);
    if (!is_short) {
        atomic_store_explicit(&convoy->makes_offers, true, memory_order_relaxed);
    }
    if (convoy->ferry == NULL) {
        errand->path->protocol =
            gpucoll_protocol_name(is_short ? GPUCOLL_PROTOCOL_LL : GPUCOLL_PROTOCOL_SIMPLE);
    }
    convoy->relay_blocks += arguments.cut.blocks;
    return launch(convoy, is_short ? GPUCOLL_KERNEL_SHORT_RELAY : GPUCOLL_KERNEL_RELAY,
                  arguments.cut.blocks, &arguments);
}

gpucoll_status_t gpucoll_errand_steps(const gpucoll_errand_t *errand,
                                      const gpucoll_program_t *program, gpucoll_protocol_t protocol,
                                      uint64_t input, uint64_t output)
{
    const gpucoll_convoy_t *convoy = errand->convoy;
    gpucoll_herald_arguments_t herald = {.frame = frame_of(convoy)};
    gpucoll_steps_arguments_t steps = {.frame = frame_of(convoy),
                                       .input = input,
                                       .output = output,
                                       .reduction = errand->reduction,
                                       .program = *program};

    memcpy(herald.words, &(gpucoll_summons_t){errand->label, protocol, *program},
           sizeof herald.words);
    gpucoll_mooring_bind(convoy->ferry->berth, protocol, &steps);
    errand->path->protocol = gpucoll_protocol_name(protocol);
    GPUCOLL_TRY(gpucoll_ferry_expect(convoy->ferry));
    GPUCOLL_TRY(launch(convoy, GPUCOLL_KERNEL_HERALD, 1, &herald));
    return launch(convoy, gpucoll_executor_of(protocol), program->channels, &steps);
}
