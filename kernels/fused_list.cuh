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

/*
 * In a reduce-scatter in place, a chunk of the result lands on that chunk or on earlier ones of
 * some input, which any of the rank's channels may have to send. So a channel also waits for those.
 */
class ListChannel : public PausingChannel
{
  public:
    GPUCOLL_MEMBER explicit ListChannel(const gpucoll_fused_list_arguments_t &arguments)
        : PausingChannel(arguments.common), overwrites_input_(arguments.overwrites_input)
    {
    }

    GPUCOLL_MEMBER void end_round()
    {
        PausingChannel::end_round();
        if (overwrites_input_ && thread_index() == 0) {
            publish_counter(own_counter(block_index()), rounds_);
        }
    }

    GPUCOLL_MEMBER bool await_peers() const
    {
        return PausingChannel::await_peers() && (!overwrites_input_ || await_earlier_chunks());
    }

  private:
    GPUCOLL_MEMBER uint64_t own_counter(uint32_t channel) const
    {
        return counter(arguments_.local_rank, arguments_.local_rank, channel);
    }

    /* Later channels have theirs in the round before. */
    GPUCOLL_MEMBER bool await_earlier_chunks() const
    {
        const uint32_t channel = thread_index();
        const uint64_t rounds = rounds_ - (channel > block_index() ? 1 : 0);

        return block_agrees(channel >= block_count() || rounds < arguments_.frame.sequence ||
                            await_counter(arguments_.frame, own_counter(channel), rounds));
    }

    const bool overwrites_input_;
};

GPUCOLL_INLINE uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* All threads call it. Of sends and then receives, `address_of` says where block i is reached. */
template <typename Address>
GPUCOLL_INLINE PipelineShape list_blocks(const gpucoll_fused_list_arguments_t &arguments,
                                         const FusedChannel &channel, CopyTable &table,
                                         Address address_of)
{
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

        table.sends[i] =
            i < arguments.send_count
                ? copy_of(address_of(sent, i), slot(sent.receiver, sent.slot), sent.bytes)
                : Copy{};
        table.operands[i] = {slot(own, i), i < arguments.reduced_slots ? result.bytes : 0};
        table.receives[i] = i < receives
                                ? copy_of(slot(own, received.slot),
                                          address_of(received, GPUCOLL_MAX_FAN + i), received.bytes)
                                : Copy{};
    } else if (i == GPUCOLL_MAX_FAN) {
        table.own_output = result;
    }
    shape.entries = larger(arguments.send_count, larger(arguments.reduced_slots, receives));
    shape.entry_bytes = arguments.common.cut.chunk_bytes;
    shape.operands = arguments.reduced_slots;
    shape.own_operand = GPUCOLL_FUSED_NOBODY;
    shape.phases = 1;
    return shape;
}

GPUCOLL_ENTRY(gpucoll_fused_list, gpucoll_fused_list_arguments_t, GPUCOLL_FUSED_THREADS, 2)
{
    ListChannel channel(arguments);
    CopyTable &table = block_memory<CopyTable>();
    const PipelineShape shape = list_blocks(
        arguments, channel, table,
        [](const gpucoll_listed_block_t &block, uint32_t /*i*/) { return block.address; });

    channel.leave(Pipeline(arguments.common, channel, table, shape).run());
}

} // namespace gpucoll

#endif
