/*
 * A long fused kernel. What is for one rank goes to a slot in that rank's scratch. What is for
 * several goes once to a slot in the sender's own, where they all read it.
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
          reduces_(!fused_.lays_out && part_ < fused_.reducers.count),
          shares_input_(gpucoll_fused_shares_input(&fused_))
    {
    }

    GPUCOLL_MEMBER bool run() const
    {
        Routes &routes = block_memory<Routes>();
        const uint32_t i = thread_index();
        const bool has_two_phases = fused_.destinations.count > 0;
        /* A broadcast has only one route, which is split to have more loads in flight. */
        const bool is_split = shares_input_ && fused_.skipped_rank != GPUCOLL_FUSED_NOBODY;
        const uint32_t span = arguments_.cut.chunk_bytes / (is_split ? splits : 1);

        if (i < GPUCOLL_MAX_FAN && is_split) {
            const uint32_t root = fused_.skipped_rank;

            routes.sends[i] = own_ == root ? split(send_to(root, true), i, span) : Route{};
            routes.receives[i] = split(receive_from(root), i, span);
            routes.operands[i] = {};
        } else if (i < GPUCOLL_MAX_FAN) {
            /* Each rank starts with itself, so that not all turn to one GPU at once. */
            const uint32_t peer = own_ + i < ranks_ ? own_ + i : own_ + i - ranks_;

            routes.sends[i] = i >= ranks_ ? Route{} : i > 0 ? send_to(peer, i == 1) : own_input();
            routes.operands[i] = operand(fused_.sources.first + i);
            routes.receives[i] = i > 0 && i < ranks_ ? receive_from(peer) : Route{};
        } else if (i == GPUCOLL_MAX_FAN) {
            routes.own_output = own_output();
            routes.result_slot = {channel_.slot(own_, second_phase, own_),
                                  has_two_phases ? own_length() : 0};
        }
        /* With no host to meet them afterwards, a rank must outstay those who read its scratch. */
        return Pipeline(arguments_, channel_, routes,
                        {is_split ? splits : ranks_, reduces_ ? fused_.sources.count : 0U,
                         own_ - fused_.sources.first, has_two_phases ? 2U : 1U, span,
                         Channel::is_enqueued && (has_two_phases || shares_input_)})
            .run();
    }

  private:
    static constexpr uint32_t splits = 4;

    GPUCOLL_INLINE Route split(const Route &whole, uint32_t i, uint32_t span)
    {
        const uint32_t start = i * span;

        return i < splits && start < whole.from.bytes
                   ? route(whole.from.address + start, whole.to.address + start,
                           whole.from.bytes - start)
                   : Route{};
    }

    GPUCOLL_MEMBER uint64_t input_for(uint32_t reducer) const
    {
        return arguments_.input + (reducer - fused_.reducers.first) * fused_.input_stride;
    }

    GPUCOLL_MEMBER uint64_t output_of(uint32_t part) const
    {
        return arguments_.output + part * fused_.output_stride;
    }

    GPUCOLL_MEMBER uint64_t first_slot(uint32_t from, uint32_t to) const
    {
        return shares_input_ ? channel_.slots(from) : channel_.slot(to, first_phase, from);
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

    GPUCOLL_MEMBER Route own_input() const
    {
        return {{input_for(own_), in_range(fused_.sources, own_) ? own_length() : 0}, {}};
    }

    GPUCOLL_MEMBER End own_output() const
    {
        if (fused_.lays_out) {
            return {output_of(own_ - fused_.sources.first), own_length()};
        }
        return fused_.destinations.count == 0
                   ? End{arguments_.output, own_length()}
                   : End{output_of(part_), receives_parts(fused_, own_) ? own_length() : 0};
    }

    GPUCOLL_MEMBER Route send_to(uint32_t peer, bool is_first) const
    {
        const uint32_t part =
            fused_.lays_out ? own_ - fused_.sources.first : peer - fused_.reducers.first;

        if (!in_range(fused_.sources, own_) ||
            !(shares_input_ ? is_first : in_range(fused_.reducers, peer))) {
            return {};
        }
        return route(input_for(peer), first_slot(own_, peer), part_length(fused_, part));
    }

    GPUCOLL_MEMBER End operand(uint32_t peer) const
    {
        return reduces_ && peer != own_ && in_range(fused_.sources, peer)
                   ? End{first_slot(peer, own_), own_length()}
                   : End{};
    }

    /* What a source sent, or a reducer's result. */
    GPUCOLL_MEMBER Route receive_from(uint32_t peer) const
    {
        const gpucoll_rank_range_t senders = fused_.lays_out ? fused_.sources : fused_.reducers;
        const uint32_t part = peer - senders.first;

        if (part >= senders.count || !receives_parts(fused_, own_)) {
            return {};
        }
        return route(fused_.lays_out ? first_slot(peer, own_)
                                     : channel_.slot(peer, second_phase, peer),
                     output_of(part), part_length(fused_, part));
    }

    const gpucoll_fused_arguments_t &arguments_;
    const gpucoll_fused_t &fused_;
    Channel &channel_;
    const uint32_t own_;
    const uint32_t ranks_;
    const uint32_t part_;
    const bool reduces_;
    const bool shares_input_;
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
