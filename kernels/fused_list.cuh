/*
 * A fused kernel for blocks of any lengths and places, in one phase. The host lists what each rank
 * sends to the slots of others, and what it takes out of its own.
 */
#ifndef GPUCOLL_KERNELS_FUSED_LIST_CUH
#define GPUCOLL_KERNELS_FUSED_LIST_CUH

#include "kernels/fused_pausing.cuh"
#include "kernels/fused_pipeline.cuh"

namespace gpucoll
{

GPUCOLL_INLINE uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

GPUCOLL_ENTRY(gpucoll_fused_list, gpucoll_fused_list_arguments_t, GPUCOLL_FUSED_THREADS, 2)
{
    PausingChannel channel(arguments.common);
    CopyTable &table = block_memory<CopyTable>();
    PipelineShape shape{};
    const uint32_t i = thread_index();
    const uint32_t own = arguments.common.local_rank;
    const uint32_t receives = arguments.reduced_slots > 0 ? 0 : arguments.receive_count;
    const Span result = {arguments.receives[0].address,
                         arguments.reduced_slots > 0 ? arguments.receives[0].bytes : uint64_t{0}};
    const auto slot = [&](uint64_t at, uint64_t number) {
        return channel.slots(at) + number * arguments.common.cut.chunk_bytes;
    };

    if (i < GPUCOLL_MAX_FAN) {
        const gpucoll_listed_block_t sent = arguments.sends[i];
        const gpucoll_listed_block_t received = arguments.receives[i];

        table.sends[i] = i < arguments.send_count
                             ? copy_of(sent.address, slot(sent.receiver, sent.slot), sent.bytes)
                             : Copy{};
        table.operands[i] = {slot(own, i), i < arguments.reduced_slots ? result.bytes : 0};
        table.receives[i] =
            i < receives ? copy_of(slot(own, received.slot), received.address, received.bytes)
                         : Copy{};
    } else if (i == GPUCOLL_MAX_FAN) {
        table.own_output = result;
    }
    shape.entries = larger(arguments.send_count, larger(arguments.reduced_slots, receives));
    shape.entry_bytes = arguments.common.cut.chunk_bytes;
    shape.operands = arguments.reduced_slots;
    shape.own_operand = GPUCOLL_FUSED_NOBODY;
    shape.phases = 1;
    channel.leave(Pipeline(arguments.common, channel, table, shape).run());
}

} // namespace gpucoll

#endif
