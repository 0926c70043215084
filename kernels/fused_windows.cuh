/*
 * If the handshakes of a long enqueued call show that all buffers lie in windows, reducers load and
 * store those where they are, and one meeting at the end lets the ranks go.
 */
#ifndef GPUCOLL_KERNELS_FUSED_WINDOWS_CUH
#define GPUCOLL_KERNELS_FUSED_WINDOWS_CUH

#include "kernels/fused_enqueued.cuh"
#include "kernels/reduce_copy.cuh"

namespace gpucoll
{

/* Where the local ranks' buffers lie. */
struct PeerBuffers {
    uint64_t offers[2];
    uint64_t buffers[2][GPUCOLL_MAX_FAN];
};

class FusedWindows
{
  public:
    GPUCOLL_MEMBER FusedWindows(const gpucoll_fused_arguments_t &arguments,
                                EnqueuedChannel &channel)
        : arguments_(arguments), fused_(arguments.fused), channel_(channel),
          peers_(block_memory<PeerBuffers>())
    {
    }

    /* False unless all are in the same call. */
    GPUCOLL_MEMBER bool shake_hands()
    {
        make_offers();
        channel_.send_handshake(peers_.offers[input], peers_.offers[output]);
        if (!channel_.receive_handshakes(offers_)) {
            return false;
        }
        /* No sooner, or it could take the room of a peer on this GPU. */
        admit_next_kernel();
        return true;
    }

    GPUCOLL_MEMBER bool hold_all_buffers() const
    {
        return block_agrees(offers_[input] != no_offer && offers_[output] != no_offer);
    }

    GPUCOLL_MEMBER bool run()
    {
        const bool aligned = find_buffers();

        if (block_index() == 0 && thread_index() == 0) {
            increment(arguments_.frame.control + offsetof(gpucoll_fused_control_t, in_windows));
        }
        if (fused_.lays_out ? receives_parts(fused_, arguments_.local_rank)
                            : in_range(fused_.reducers, arguments_.local_rank)) {
            move_tiles(aligned);
        }
        channel_.end_round();
        return channel_.await_peers();
    }

  private:
    enum : uint32_t { input, output };
    /* An offer is a window, counted from 1, and an offset in it. */
    static constexpr uint64_t no_offer = 0;
    static constexpr uint64_t needs_no_offer = 1;
    static constexpr uint32_t warp_threads = 32;
    static constexpr uint32_t warp_bytes = warp_threads * GPUCOLL_VECTOR_BYTES;

    struct Tile {
        const FusedWindows &kernel;
        uint32_t first_source;
        uint64_t offsets[2];

        GPUCOLL_MEMBER uint64_t source(uint32_t i) const
        {
            return kernel.peers_.buffers[input][first_source + i] + offsets[input];
        }

        GPUCOLL_MEMBER uint64_t destination(uint32_t i) const
        {
            const gpucoll_fused_t &fused = kernel.fused_;
            const uint32_t local_rank = fused.destinations.count > 0 ? destination_at(fused, i)
                                                                     : kernel.arguments_.local_rank;

            return kernel.peers_.buffers[output][local_rank] + offsets[output];
        }
    };

    GPUCOLL_MEMBER uint64_t window_address(uint64_t window, uint32_t local_rank) const
    {
        return load_control(arguments_.frame.control + offsetof(gpucoll_fused_control_t, windows) +
                            (window * GPUCOLL_MAX_FAN + local_rank) * sizeof(uint64_t));
    }

    /* The kernel looks, not the host, so that a graph may outlive a window. */
    GPUCOLL_MEMBER void make_offers() const
    {
        const uint64_t buffers[] = {arguments_.input, arguments_.output};
        const uint64_t window = thread_index();

        if (window < 2) {
            peers_.offers[window] = arguments_.reached[window] == 0 ? needs_no_offer : no_offer;
        }
        block_barrier();
        if (window < GPUCOLL_FUSED_WINDOWS) {
            const uint64_t bytes = load_control(arguments_.frame.control +
                                                offsetof(gpucoll_fused_control_t, window_bytes) +
                                                window * sizeof bytes);
            const uint64_t start = window_address(window, arguments_.local_rank);

            GPUCOLL_UNROLL
            for (uint32_t side = input; side <= output; side++) {
                const uint64_t offset = buffers[side] - start;

                if (offset < bytes && arguments_.reached[side] - 1 < bytes - offset) {
                    peers_.offers[side] = (window + 1) << GPUCOLL_FUSED_OFFSET_BITS | offset;
                }
            }
        }
        block_barrier();
    }

    /* Returns whether all are aligned. */
    GPUCOLL_MEMBER bool find_buffers() const
    {
        const uint32_t local_rank = watched_rank();
        uint64_t buffers[2] = {};

        GPUCOLL_UNROLL
        for (uint32_t side = input; side <= output; side++) {
            const uint64_t window = offers_[side] >> GPUCOLL_FUSED_OFFSET_BITS;

            if (local_rank == arguments_.local_rank) {
                buffers[side] = side == input ? arguments_.input : arguments_.output;
            } else if (window != 0) {
                buffers[side] = window_address(window - 1, local_rank) +
                                (offers_[side] - (window << GPUCOLL_FUSED_OFFSET_BITS));
            }
            if (local_rank < arguments_.scratch.local_ranks) {
                peers_.buffers[side][local_rank] = buffers[side];
            }
        }
        return block_agrees(arguments_.unit == GPUCOLL_VECTOR_BYTES &&
                            (buffers[input] | buffers[output]) % GPUCOLL_VECTOR_BYTES == 0);
    }

    /* The grid's warps take tiles in turn. A tile is as long as one batch of a warp's loads. */
    GPUCOLL_MEMBER void move_tiles(bool aligned) const
    {
        constexpr uint32_t warps = GPUCOLL_FUSED_THREADS / warp_threads;
        const uint32_t own = arguments_.local_rank - fused_.reducers.first;
        const uint32_t parts = fused_.lays_out ? fused_.sources.count : 1;
        const uint8_t sources = fused_.lays_out ? 1 : fused_.sources.count;
        const uint8_t destinations = fused_.destinations.count;
        const uint32_t tile_bytes =
            warp_bytes *
            (sources < GPUCOLL_LOADS_IN_FLIGHT ? GPUCOLL_LOADS_IN_FLIGHT / sources : 1);
        const uint64_t in_a_row = (part_length(fused_, 0) + tile_bytes - 1) / tile_bytes;

        for (uint64_t number = block_index() * warps + thread_index() / warp_threads;
             number < fused_.rows * in_a_row * parts; number += block_count() * warps) {
            /* Each rank starts elsewhere, so that not all turn to one GPU at once. */
            const uint32_t source = (number + own) % parts;
            const uint32_t part = fused_.lays_out ? source : own;
            const uint64_t row = fused_.rows > 1 ? number / parts / in_a_row : 0;
            const uint64_t at = (number / parts - row * in_a_row) * tile_bytes;
            const Tile tile = {
                *this,
                fused_.sources.first + source,
                {own * fused_.input_stride + row * fused_.input_pitch + at,
                 (fused_.lays_out || destinations > 0 ? part : 0) * fused_.output_stride +
                     row * fused_.output_pitch + at}};

            if (!fused_.lays_out || tile.source(0) != tile.destination(0)) {
                ReduceCopy(arguments_,
                           Move{part_left(fused_, part, at, tile_bytes),
                                thread_index() % warp_threads * GPUCOLL_VECTOR_BYTES, warp_bytes,
                                sources, destinations > 0 ? destinations : uint8_t{1}, aligned,
                                false},
                           tile)
                    .run();
            }
        }
    }

    const gpucoll_fused_arguments_t &arguments_;
    const gpucoll_fused_t &fused_;
    EnqueuedChannel &channel_;
    PeerBuffers &peers_;
    uint64_t offers_[2] = {needs_no_offer, needs_no_offer}; /* of the watched rank */
};

} // namespace gpucoll

#endif
