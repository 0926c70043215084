/*
 * A long fused kernel. Data goes to a slot in its receiver's scratch. Where ranks pull, what is for
 * several of them goes only to one in the sender's.
 */
#ifndef GPUCOLL_KERNELS_FUSED_CUH
#define GPUCOLL_KERNELS_FUSED_CUH

#include "kernels/fused_pausing.cuh"
#include "kernels/fused_pipeline.cuh"
#include "kernels/fused_windows.cuh"

namespace gpucoll
{

template <typename Channel>
class FusedSlots
{
  public:
    GPUCOLL_MEMBER FusedSlots(const gpucoll_fused_arguments_t &arguments, Channel &channel)
        : arguments_(arguments), fused_(arguments.fused), channel_(channel),
          own_(arguments.local_rank), ranks_(arguments.scratch.local_ranks),
          part_(own_ - fused_.reducers.first),
          reduces_(!fused_.lays_out && part_ < fused_.reducers.count)
    {
    }

    GPUCOLL_MEMBER bool run() const
    {
        CopyTable &table = block_memory<CopyTable>();
        const uint32_t i = thread_index();
        const bool has_two_phases = fused_.destinations.count > 0;
        /* A broadcast is one copy, which is split to have more loads in flight. */
        const bool is_split = pulls_input() && fused_.skipped_rank != GPUCOLL_FUSED_NOBODY;
        PipelineShape shape{};

        shape.entries = is_split ? splits : ranks_;
        shape.entry_bytes = arguments_.cut.chunk_bytes / (is_split ? splits : 1);
        shape.operands = reduces_ ? fused_.sources.count : 0;
        shape.own_operand = own_ - fused_.sources.first;
        shape.results = fused_.pulls ? has_two_phases : fused_.destinations.count;
        shape.phases = has_two_phases ? 2 : 1;
        /* With no host to meet them afterwards, a rank must outstay those who read its scratch. */
        shape.meets_at_the_end = Channel::is_enqueued && fused_.pulls;
        if (i < GPUCOLL_MAX_FAN && is_split) {
            const uint32_t root = fused_.skipped_rank;

            table.sends[i] =
                own_ == root ? split(send_to(root, true), i, shape.entry_bytes) : Copy{};
            table.receives[i] = split(receive_from(root), i, shape.entry_bytes);
            table.operands[i] = {};
        } else if (i < GPUCOLL_MAX_FAN) {
            /* Each rank starts with itself, so that not all turn to one GPU at once. */
            const uint32_t peer = own_ + i < ranks_ ? own_ + i : own_ + i - ranks_;

            table.sends[i] = i >= ranks_ ? Copy{} : i > 0 ? send_to(peer, i == 1) : own_input();
            table.operands[i] = operand(fused_.sources.first + i);
            table.results[i] = i < shape.results ? result_for(destination_at(fused_, i)) : Span{};
            table.receives[i] = i > 0 && i < ranks_ ? receive_from(peer) : Copy{};
        } else if (i == GPUCOLL_MAX_FAN) {
            table.own_output = own_output();
        }
        return Pipeline(arguments_, channel_, table, shape).run();
    }

  private:
    static constexpr uint32_t splits = 4;

    GPUCOLL_INLINE Copy split(const Copy &whole, uint32_t i, uint32_t bytes)
    {
        const uint32_t start = i * bytes;

        return i < splits && start < whole.from.bytes
                   ? copy_of(whole.from.address + start, whole.to.address + start,
                             whole.from.bytes - start)
                   : Copy{};
    }

    GPUCOLL_MEMBER uint64_t input_for(uint32_t reducer) const
    {
        return arguments_.input + (reducer - fused_.reducers.first) * fused_.input_stride;
    }

    GPUCOLL_MEMBER uint64_t output_of(uint32_t part) const
    {
        return arguments_.output + part * fused_.output_stride;
    }

    GPUCOLL_MEMBER bool pulls_input() const
    {
        return gpucoll_fused_pulls_input(&fused_);
    }

    GPUCOLL_MEMBER uint64_t first_slot(uint32_t from, uint32_t to) const
    {
        return pulls_input() ? channel_.slots(from) : channel_.slot(to, first_phase, from);
    }

    GPUCOLL_MEMBER uint64_t second_slot(uint32_t from, uint32_t to) const
    {
        return channel_.slot(fused_.pulls ? from : to, second_phase, from);
    }

    GPUCOLL_MEMBER Span result_for(uint32_t peer) const
    {
        return {second_slot(own_, peer), fused_.pulls || peer != own_ ? own_length() : 0};
    }

    /* Of the part that it reduces, or of its own that it lays out. */
    GPUCOLL_MEMBER uint64_t own_length() const
    {
        const uint32_t source = own_ - fused_.sources.first;

        if (!fused_.lays_out) {
            return reduces_ ? part_length(fused_, part_) : 0;
        }
        return source < fused_.sources.count && receives_parts(fused_, own_) &&
                       input_for(own_) != output_of(source)
                   ? part_length(fused_, source)
                   : 0;
    }

    GPUCOLL_MEMBER Copy own_input() const
    {
        return {{input_for(own_), in_range(fused_.sources, own_) ? own_length() : 0}, {}};
    }

    GPUCOLL_MEMBER Span own_output() const
    {
        if (fused_.lays_out) {
            return {output_of(own_ - fused_.sources.first), own_length()};
        }
        return fused_.destinations.count == 0
                   ? Span{arguments_.output, own_length()}
                   : Span{output_of(part_), receives_parts(fused_, own_) ? own_length() : 0};
    }

    GPUCOLL_MEMBER Copy send_to(uint32_t peer, bool is_first) const
    {
        const uint32_t part =
            fused_.lays_out ? own_ - fused_.sources.first : peer - fused_.reducers.first;

        if (!in_range(fused_.sources, own_) ||
            !(pulls_input() ? is_first : in_range(fused_.reducers, peer))) {
            return {};
        }
        return copy_of(input_for(peer), first_slot(own_, peer), part_length(fused_, part));
    }

    GPUCOLL_MEMBER Span operand(uint32_t peer) const
    {
        return reduces_ && peer != own_ && in_range(fused_.sources, peer)
                   ? Span{first_slot(peer, own_), own_length()}
                   : Span{};
    }

    /* What a source sent, or a reducer's result. */
    GPUCOLL_MEMBER Copy receive_from(uint32_t peer) const
    {
        const gpucoll_rank_range_t senders = fused_.lays_out ? fused_.sources : fused_.reducers;
        const uint32_t part = peer - senders.first;

        if (part >= senders.count || !receives_parts(fused_, own_)) {
            return {};
        }
        return copy_of(fused_.lays_out ? first_slot(peer, own_) : second_slot(peer, own_),
                       output_of(part), part_length(fused_, part));
    }

    const gpucoll_fused_arguments_t &arguments_;
    const gpucoll_fused_t &fused_;
    Channel &channel_;
    const uint32_t own_;
    const uint32_t ranks_;
    const uint32_t part_;
    const bool reduces_;
};

GPUCOLL_ENTRY(gpucoll_fused, gpucoll_fused_arguments_t, GPUCOLL_FUSED_THREADS, 2)
{
    await_earlier_kernel();
    EnqueuedChannel channel(arguments);
    FusedWindows windows(arguments, channel);

    if (block_agrees(!channel.is_broken())) {
        channel.leave(
            windows.shake_hands() &&
            (windows.hold_all_buffers() ? windows.run() : FusedSlots(arguments, channel).run()));
    }
}

GPUCOLL_ENTRY(gpucoll_pausing_fused, gpucoll_fused_arguments_t, GPUCOLL_FUSED_THREADS, 2)
{
    PausingChannel channel(arguments);

    channel.leave(FusedSlots(arguments, channel).run());
}

} // namespace gpucoll

#endif
