/*
 * A short fused kernel of one row, in flagged packets. A thread has the same vector of every part,
 * and sends all before it stores any, so it is safe in place. Its time goes on trips to memory and
 * on fetching code, so loads are begun early, and all that is rare lies out of line.
 *
 * After its first sends it reads only scratch, so after a pause it can run again from there.
 */
#ifndef GPUCOLL_KERNELS_FUSED_PACKETS_CUH
#define GPUCOLL_KERNELS_FUSED_PACKETS_CUH

#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"
#include "kernels/fused_enqueued.cuh"
#include "kernels/fused_pausing.cuh"

namespace gpucoll
{

static_assert(int{GPUCOLL_FUSED_THREADS} == int{GPUCOLL_SHORT_FUSED_THREADS},
              "they share a channel");

GPUCOLL_OUTLINE Vector load_odd_bytes(uint64_t address, uint32_t left, uint32_t padding)
{
    return Ragged(padding).load(address, left);
}

GPUCOLL_OUTLINE void store_odd_bytes(uint64_t address, uint32_t left, uint32_t padding, Vector v)
{
    Ragged(padding).store(address, left, v);
}

template <typename Channel>
class FusedPackets
{
  public:
    GPUCOLL_MEMBER FusedPackets(const gpucoll_fused_arguments_t &arguments, const Channel &channel)
        : arguments_(arguments), fused_(arguments.fused), channel_(channel),
          at_((block_index() * GPUCOLL_FUSED_PACKETS + thread_index()) * GPUCOLL_VECTOR_BYTES)
    {
    }

    GPUCOLL_MEMBER bool run() const
    {
        const uint32_t part = arguments_.local_rank - fused_.reducers.first;
        const bool reduces = !fused_.lays_out && part < fused_.reducers.count && length(part) > 0;
        bool reduced = false;
        Vector result{};

        if (!channel_.is_resumed() && !send_parts()) {
            return false;
        }
        if constexpr (Channel::is_enqueued) {
            gpucoll_frame_t brief = arguments_.frame;
            uint64_t unused[2];

            /* For a late peer, only the threads that receive handshakes wait and ask the host. */
            brief.budget_ns = 1;
            reduced = reduces && reduce(brief, result);
            if (!channel_.receive_handshakes(unused)) {
                return false;
            }
            /* No sooner, or it could take the room of a peer on this GPU. */
            admit_next_kernel();
        }
        if (reduces && !reduced && !reduce(arguments_.frame, result)) {
            return false;
        }
        if (reduces && fused_.destinations.count == 0) {
            store(arguments_.output, part, result);
        }
        GPUCOLL_NO_UNROLL
        for (uint32_t i = 0; reduces && i < fused_.destinations.count; i++) {
            send_packet(
                channel_.packet(second_phase, destination_at(fused_, i), arguments_.local_rank),
                result, channel_.flag());
        }
        return !receives_parts(fused_, arguments_.local_rank) || receive_parts();
    }

  private:
    GPUCOLL_MEMBER uint32_t length(uint32_t part) const
    {
        return thread_index() < GPUCOLL_FUSED_PACKETS
                   ? part_left(fused_, part, at_, GPUCOLL_VECTOR_BYTES)
                   : 0;
    }

    GPUCOLL_MEMBER Vector load(uint64_t start, uint32_t part) const
    {
        const uint32_t left = length(part);

        if (arguments_.unit == GPUCOLL_VECTOR_BYTES && left == GPUCOLL_VECTOR_BYTES) {
            return load_payload(start + at_);
        }
        return arguments_.unit >= sizeof(uint32_t) && left % sizeof(uint32_t) == 0
                   ? WholeWords{left}.load(start + at_)
                   : load_odd_bytes(start + at_, left, arguments_.reduction.padding);
    }

    GPUCOLL_MEMBER void store(uint64_t start, uint32_t part, Vector v) const
    {
        const uint32_t left = length(part);

        if (arguments_.unit == GPUCOLL_VECTOR_BYTES && left == GPUCOLL_VECTOR_BYTES) {
            store_payload(start + at_, v);
        } else if (arguments_.unit >= sizeof(uint32_t) && left % sizeof(uint32_t) == 0) {
            WholeWords{left}.store(start + at_, v);
        } else {
            store_odd_bytes(start + at_, left, arguments_.reduction.padding, v);
        }
    }

    /* Later parts are never longer, so those that reach this thread's vector come first. */
    GPUCOLL_MEMBER uint32_t parts_here(uint32_t count) const
    {
        while (count > 0 && length(count - 1) == 0) {
            count--;
        }
        return count;
    }

    GPUCOLL_MEMBER void send(uint32_t reducer, Vector v) const
    {
        send_packet(
            channel_.packet(first_phase, fused_.reducers.first + reducer, arguments_.local_rank), v,
            channel_.flag());
    }

    /* An enqueued call sends its handshake too. False if its channel is broken. */
    GPUCOLL_MEMBER bool send_parts() const
    {
        constexpr uint32_t batch = 4;
        const uint32_t source = arguments_.local_rank - fused_.sources.first;
        const uint32_t part = fused_.lays_out ? source : 0;
        const bool sends = source < fused_.sources.count && length(part) > 0;
        const Vector first = sends ? load(arguments_.input, part) : Vector{};

        if constexpr (Channel::is_enqueued) {
            if (channel_.is_broken()) {
                return false;
            }
            channel_.send_handshake(0, 0);
        }
        const uint32_t reducers = sends ? fused_.reducers.count : 0;
        const uint32_t alike = fused_.input_stride == 0 || reducers == 0 ? reducers : 1;

        GPUCOLL_NO_UNROLL
        for (uint32_t reducer = 0; reducer < alike; reducer++) {
            send(reducer, first);
        }
        const uint32_t end = alike == reducers || fused_.lays_out ? reducers : parts_here(reducers);

        GPUCOLL_NO_UNROLL
        for (uint32_t reducer = alike; reducer < end; reducer += batch) {
            Vector loaded[batch] = {};

            GPUCOLL_UNROLL
            for (uint32_t i = 0; i < batch; i++) {
                if (reducer + i < end) {
                    loaded[i] = load(arguments_.input + (reducer + i) * fused_.input_stride,
                                     fused_.lays_out ? source : reducer + i);
                }
            }
            GPUCOLL_UNROLL
            for (uint32_t i = 0; i < batch; i++) {
                if (reducer + i < end) {
                    send(reducer + i, loaded[i]);
                }
            }
        }
        return true;
    }

    GPUCOLL_MEMBER bool reduce(const gpucoll_frame_t &frame, Vector &result) const
    {
        /* A standard call gets the same bits whether or not its buffers are mapped yet. */
        const bool in_floats = !Channel::is_enqueued && arguments_.sums_in_floats;
        Accumulator sum;
        const bool came = await_packets(
            frame, fused_.sources.count, channel_.flag(),
            [this](uint32_t source) {
                return channel_.packet(first_phase, arguments_.local_rank,
                                       fused_.sources.first + source);
            },
            [&](uint32_t source, Vector v) {
                sum.take(arguments_.reduction, in_floats, {v}, 1, source == 0);
            },
            [this](uint32_t source, bool missing) {
                channel_.note_missing(fused_.sources.first + source, missing);
            });

        result = sum.result(arguments_.reduction, in_floats);
        return came;
    }

    /* Lays out what the sources sent, or the reducers' results. */
    GPUCOLL_MEMBER bool receive_parts() const
    {
        const gpucoll_rank_range_t local_ranks = fused_.lays_out ? fused_.sources : fused_.reducers;

        return await_packets(
            arguments_.frame, parts_here(local_ranks.count), channel_.flag(),
            [&](uint32_t part) {
                return channel_.packet(fused_.lays_out ? first_phase : second_phase,
                                       arguments_.local_rank, local_ranks.first + part);
            },
            [this](uint32_t part, Vector v) {
                store(arguments_.output + part * fused_.output_stride, part, v);
            },
            [&](uint32_t part, bool missing) {
                channel_.note_missing(local_ranks.first + part, missing);
            });
    }

    const gpucoll_fused_arguments_t &arguments_;
    const gpucoll_fused_t &fused_;
    const Channel &channel_;
    const uint32_t at_;
};

GPUCOLL_ENTRY(gpucoll_short_fused, gpucoll_fused_arguments_t, GPUCOLL_SHORT_FUSED_THREADS, 2)
{
    await_earlier_kernel();
    const EnqueuedChannel channel(arguments);

    channel.leave(FusedPackets(arguments, channel).run());
}

GPUCOLL_ENTRY(gpucoll_pausing_short_fused, gpucoll_fused_arguments_t, GPUCOLL_SHORT_FUSED_THREADS,
              2)
{
    const PausingChannel channel(arguments);

    channel.leave(FusedPackets(arguments, channel).run());
}

} // namespace gpucoll

#endif
