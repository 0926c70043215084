/*
 * The channel of an enqueued call, which has no host to help it. It counts its calls and rounds in
 * GPU memory, agrees with its peers by handshakes, and waits for them until it is aborted.
 */
#ifndef GPUCOLL_KERNELS_FUSED_ENQUEUED_CUH
#define GPUCOLL_KERNELS_FUSED_ENQUEUED_CUH

#include "kernels/fused_channel.cuh"

namespace gpucoll
{

class EnqueuedChannel : public FusedChannel
{
  public:
    static constexpr bool is_enqueued = true;

    GPUCOLL_MEMBER explicit EnqueuedChannel(const gpucoll_fused_arguments_t &arguments)
        : FusedChannel(arguments, load_control(counts_address(arguments)),
                       load_control(counts_address(arguments) + sizeof(uint64_t))),
          broken_(stream_is_broken(arguments.frame))
    {
    }

    GPUCOLL_INLINE bool is_resumed()
    {
        return false;
    }

    GPUCOLL_INLINE uint32_t first_round()
    {
        return 0;
    }

    GPUCOLL_MEMBER bool is_broken() const
    {
        return broken_;
    }

    GPUCOLL_MEMBER uint32_t flag() const
    {
        return (static_cast<uint32_t>(calls_ / 2) & arguments_.frame.flag_mask / 2) + 1;
    }

    /*
     * Says that this rank's earlier work is over and which call it is in. Each of the two words has
     * 48 bits, and half of the signature rides above them.
     */
    GPUCOLL_MEMBER void send_handshake(uint64_t first, uint64_t second) const
    {
        const uint64_t signature = arguments_.label.signature;
        const uint64_t words[] = {first | signature << word_bits,
                                  second | signature >> 16 << word_bits};
        Vector handshake;

        memcpy(&handshake, words, sizeof handshake);
        if (watched_rank() < arguments_.scratch.local_ranks) {
            send_packet(handshakes(watched_rank()) + gpucoll_packet_offset(arguments_.local_rank),
                        handshake, flag());
        }
    }

    /* False unless all are in the same call. The thread that polls a peer gets its words. */
    GPUCOLL_MEMBER bool receive_handshakes(uint64_t (&words)[2]) const
    {
        const uint64_t address =
            handshakes(arguments_.local_rank) + gpucoll_packet_offset(watched_rank());
        Vector handshake{};
        bool agreed = true;

        if (watched_rank() < arguments_.scratch.local_ranks) {
            agreed = await([&] { return peek_packet(address, flag(), handshake); });
            memcpy(words, &handshake, sizeof handshake);
            if (agreed && (words[0] >> word_bits | words[1] >> word_bits << 16) !=
                              arguments_.label.signature) {
                report_mismatch();
                agreed = false;
            }
            words[0] &= word_mask;
            words[1] &= word_mask;
        }
        return block_agrees(agreed);
    }

    GPUCOLL_MEMBER bool await_peers() const
    {
        return await_peers_by([this](auto has_come) { return await(has_come); });
    }

    /* The host knows nothing of a graph's replays, so a long wait tells it whom it is for. */
    GPUCOLL_MEMBER void note_missing(uint32_t local_rank, bool missing) const
    {
        tell_place();
        store_byte(stall_address() + offsetof(gpucoll_fused_stall_t, missing) + local_rank,
                   missing ? 1 : 0);
    }

    /* Peers next write this turn's packets after our next handshake, so there is time to wipe. */
    GPUCOLL_MEMBER void leave(bool finished) const
    {
        finished = block_agrees(finished);
        if (finished && flag() > arguments_.frame.flag_mask / 2) {
            wipe(handshakes(arguments_.local_rank), GPUCOLL_FUSED_HANDSHAKE_BYTES);
            if (block_index() < arguments_.scratch.packet_channels) {
                wipe(arguments_.scratch_buffers[arguments_.local_rank] +
                         gpucoll_fused_packets_at(arguments_.scratch, block_index(), calls_ % 2),
                     GPUCOLL_FUSED_PHASES * arguments_.scratch.local_ranks *
                         GPUCOLL_FUSED_PACKET_BYTES);
            }
        }
        if (thread_index() == 0 && !finished) {
            break_stream(arguments_.frame);
        } else if (thread_index() == 0) {
            store_control(counts_address(arguments_), calls_ + 1);
            store_control(counts_address(arguments_) + sizeof calls_, rounds_);
        }
    }

  private:
    static constexpr uint32_t word_bits = 48;
    static constexpr uint64_t word_mask = (uint64_t{1} << word_bits) - 1;

    GPUCOLL_INLINE uint64_t counts_address(const gpucoll_fused_arguments_t &arguments)
    {
        return arguments.frame.control + offsetof(gpucoll_fused_control_t, counts) +
               block_index() * sizeof(gpucoll_fused_counts_t);
    }

    GPUCOLL_MEMBER uint64_t stall_address() const
    {
        return arguments_.frame.mailbox + offsetof(gpucoll_fused_mailbox_t, stalls) +
               block_index() * sizeof(gpucoll_fused_stall_t);
    }

    GPUCOLL_MEMBER uint64_t handshakes(uint32_t at) const
    {
        return arguments_.scratch_buffers[at] +
               gpucoll_fused_handshakes_at(block_index(), calls_ % 2);
    }

    GPUCOLL_INLINE void wipe(uint64_t address, uint32_t bytes)
    {
        for (uint32_t at = thread_index() * GPUCOLL_VECTOR_BYTES; at < bytes;
             at += GPUCOLL_FUSED_THREADS * GPUCOLL_VECTOR_BYTES) {
            store_payload(address + at, Vector{});
        }
    }

    GPUCOLL_MEMBER void tell_place() const
    {
        const uint64_t label = stall_address() + offsetof(gpucoll_fused_stall_t, label);

        store_long(stall_address() + offsetof(gpucoll_fused_stall_t, counts.calls), calls_);
        store_long(stall_address() + offsetof(gpucoll_fused_stall_t, counts.rounds), rounds_);
        store_long(label + offsetof(gpucoll_call_label_t, number), arguments_.label.number);
        store_long(label + offsetof(gpucoll_call_label_t, bytes), arguments_.label.bytes);
        store_word(label + offsetof(gpucoll_call_label_t, kind), arguments_.label.kind);
    }

    GPUCOLL_MEMBER void report_mismatch() const
    {
        tell_place();
        publish_counter(arguments_.frame.mailbox + offsetof(gpucoll_fused_mailbox_t, mismatch),
                        1 + block_index() * GPUCOLL_MAX_FAN + watched_rank());
        store_word(arguments_.frame.mailbox + offsetof(gpucoll_mailbox_t, abort), 1);
    }

    template <typename Test>
    GPUCOLL_MEMBER bool await(Test has_come) const
    {
        SpinWait wait;

        while (!has_come()) {
            if (!wait.lasts(arguments_.frame)) {
                return false;
            }
            if (wait.has_just_asked()) {
                note_missing(watched_rank(), true);
            }
        }
        if (wait.is_long()) {
            note_missing(watched_rank(), false);
        }
        return true;
    }

    const bool broken_;
};

} // namespace gpucoll

#endif
