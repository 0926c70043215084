/*
 * The channel of a standard call. The hosts have agreed on the call and leased the scratch, so it
 * needs no handshake, and takes its flag and its counts from the frame's sequence. When a wait runs
 * out it saves its round and exits. A round writes nothing before its wait, so it can begin again.
 */
#ifndef GPUCOLL_KERNELS_FUSED_PAUSING_CUH
#define GPUCOLL_KERNELS_FUSED_PAUSING_CUH

#include "kernels/fused_channel.cuh"

namespace gpucoll
{

class PausingChannel : public FusedChannel
{
  public:
    static constexpr bool is_enqueued = false;

    GPUCOLL_MEMBER explicit PausingChannel(const gpucoll_fused_arguments_t &arguments)
        : FusedChannel(arguments, 0, arguments.frame.sequence - 1)
    {
        if (is_resumed()) {
            rounds_ += load_control(place_address(arguments.frame));
        }
    }

    GPUCOLL_MEMBER bool is_resumed() const
    {
        return arguments_.frame.start == GPUCOLL_START_RESUMED;
    }

    /* Before it has ended any. It is past the last if an earlier launch has finished. */
    GPUCOLL_MEMBER uint32_t first_round() const
    {
        return rounds_ended();
    }

    GPUCOLL_MEMBER uint32_t flag() const
    {
        return flag_of(arguments_.frame, arguments_.frame.sequence);
    }

    GPUCOLL_MEMBER bool await_peers() const
    {
        return await_peers_by([this](auto has_come) { return await(arguments_.frame, has_come); });
    }

    /* The host knows which call it is in, and whom that waits for. */
    GPUCOLL_INLINE void note_missing(uint32_t /*local_rank*/, bool /*missing*/) {}

    GPUCOLL_MEMBER void leave(bool finished) const
    {
        /* By now every thread has read the place. */
        block_barrier();
        if (thread_index() == 0) {
            store_control(place_address(arguments_.frame), finished ? UINT32_MAX : rounds_ended());
        }
        depart(arguments_.frame, finished);
    }

  private:
    GPUCOLL_MEMBER uint32_t rounds_ended() const
    {
        return static_cast<uint32_t>(rounds_ + 1 - arguments_.frame.sequence);
    }
};

} // namespace gpucoll

#endif
