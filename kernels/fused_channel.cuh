/*
 * One channel of a fused kernel: its places in the scratch buffers, and its meetings with the
 * peers. The kernels are templates over its two kinds, in fused_enqueued.cuh and fused_pausing.cuh.
 */
#ifndef GPUCOLL_KERNELS_FUSED_CHANNEL_CUH
#define GPUCOLL_KERNELS_FUSED_CHANNEL_CUH

#include "kernels/packet.cuh"

namespace gpucoll
{

static_assert(GPUCOLL_FUSED_CHANNELS * GPUCOLL_FUSED_COUNTER_BYTES <= GPUCOLL_SCRATCH_DATA_OFFSET,
              "counters overflow");

enum : uint32_t { first_phase, second_phase };

/* The last threads poll the local ranks: they are the likeliest to have no data. */
GPUCOLL_INLINE uint32_t watched_rank()
{
    return GPUCOLL_FUSED_THREADS - 1 - thread_index();
}

/* Every thread of the block holds the same copy and calls each function. */
class FusedChannel
{
  public:
    GPUCOLL_MEMBER uint64_t packet(uint32_t phase, uint32_t to, uint32_t from) const
    {
        return arguments_.scratch_buffers[to] +
               gpucoll_fused_packets_at(arguments_.scratch, block_index(), calls_ % 2) +
               (phase * arguments_.scratch.local_ranks + from) * GPUCOLL_FUSED_PACKET_BYTES +
               gpucoll_packet_offset(thread_index());
    }

    /* Where a local rank's slots start, in their first turn. */
    GPUCOLL_MEMBER uint64_t slots(uint32_t at) const
    {
        return arguments_.scratch_buffers[at] +
               gpucoll_fused_slots_at(arguments_.scratch, block_index(), 0);
    }

    GPUCOLL_MEMBER uint64_t slot(uint32_t at, uint32_t phase, uint32_t from) const
    {
        return slots(at) + (phase * arguments_.scratch.local_ranks + from) *
                               uint64_t{arguments_.scratch.slot_bytes};
    }

    /* How far past those the slots lie that this round fills. */
    GPUCOLL_MEMBER uint32_t outgoing_turn() const
    {
        return rounds_ % 2 * gpucoll_fused_turn_bytes(arguments_.scratch);
    }

    /* Likewise those that the round before has filled. */
    GPUCOLL_MEMBER uint32_t incoming_turn() const
    {
        return gpucoll_fused_turn_bytes(arguments_.scratch) - outgoing_turn();
    }

    /* Tells the peers that this round's stores to slots are visible, and its loads are over. */
    GPUCOLL_MEMBER void end_round()
    {
        block_barrier();
        rounds_++;
        if (watches_a_peer()) {
            publish_counter(counter(watched_rank(), arguments_.local_rank), rounds_);
        }
    }

  protected:
    GPUCOLL_MEMBER FusedChannel(const gpucoll_fused_arguments_t &arguments, uint64_t calls,
                                uint64_t rounds)
        : arguments_(arguments), calls_(calls), rounds_(rounds)
    {
    }

    /* Until they have ended as many rounds as we have. */
    template <typename Await>
    GPUCOLL_MEMBER bool await_peers_by(Await wait_until) const
    {
        return block_agrees(!watches_a_peer() || wait_until([this] {
            return acquire_counter(counter(arguments_.local_rank, watched_rank())) >= rounds_;
        }));
    }

    GPUCOLL_MEMBER uint64_t counter(uint32_t at, uint32_t of,
                                    uint32_t channel = block_index()) const
    {
        return arguments_.scratch_buffers[at] + channel * GPUCOLL_FUSED_COUNTER_BYTES +
               of * sizeof(uint64_t);
    }

    const gpucoll_fused_arguments_t &arguments_;
    const uint64_t calls_;
    uint64_t rounds_;

  private:
    GPUCOLL_MEMBER bool watches_a_peer() const
    {
        return watched_rank() < arguments_.scratch.local_ranks &&
               watched_rank() != arguments_.local_rank;
    }
};

GPUCOLL_INLINE bool in_range(gpucoll_rank_range_t local_ranks, uint32_t local_rank)
{
    return local_rank - local_ranks.first < local_ranks.count;
}

GPUCOLL_INLINE uint32_t destination_at(const gpucoll_fused_t &fused, uint32_t index)
{
    const uint32_t local_rank = fused.destinations.first + index;

    return local_rank >= fused.skipped_rank ? local_rank + 1 : local_rank;
}

/* Whether a local rank lays out parts: the sources', or the reducers'. */
GPUCOLL_INLINE bool receives_parts(const gpucoll_fused_t &fused, uint32_t local_rank)
{
    return local_rank != fused.skipped_rank &&
           (fused.lays_out
                ? in_range(fused.reducers, local_rank)
                : in_range(fused.destinations,
                           local_rank > fused.skipped_rank ? local_rank - 1 : local_rank));
}

/* In each row. */
GPUCOLL_INLINE uint64_t part_length(const gpucoll_fused_t &fused, uint32_t part)
{
    const uint64_t start = part * fused.part_bytes;
    const uint64_t rest = start < fused.total_bytes ? fused.total_bytes - start : 0;

    return rest < fused.part_bytes ? rest : fused.part_bytes;
}

/* How much of a part lies at or after `at` in its row, up to `most`. */
GPUCOLL_INLINE uint32_t part_left(const gpucoll_fused_t &fused, uint32_t part, uint64_t at,
                                  uint32_t most)
{
    const uint64_t length = part_length(fused, part);
    const uint64_t left = at < length ? length - at : 0;

    return left < most ? static_cast<uint32_t>(left) : most;
}

} // namespace gpucoll

#endif
