/*
 * How the long fused kernels move data. A kernel lists what its rank sends, reduces and receives,
 * and the channels take chunks of all those in turn. In one round a channel sends a chunk, reduces
 * the one before, and receives the one before that; then it meets its peers.
 *
 * A thread has the same vector of every part, and reads it before it writes it, so this is safe in
 * place. Rounds must be short for the slots to stay in the cache, so a thread has a round's loads
 * in flight together, and the program's buffers are read before a meeting and written after it.
 */
#ifndef GPUCOLL_KERNELS_FUSED_PIPELINE_CUH
#define GPUCOLL_KERNELS_FUSED_PIPELINE_CUH

#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"
#include "kernels/fused_channel.cuh"

namespace gpucoll
{

/* A place in a buffer or in the first turn's slot. With no bytes, it is unused. */
struct alignas(16) Span {
    uint64_t address;
    uint64_t bytes; /* in each row */
};

struct Copy {
    Span from;
    Span to;
};

GPUCOLL_INLINE Copy copy_of(uint64_t from, uint64_t to, uint64_t bytes)
{
    return {{from, bytes}, {to, bytes}};
}

/* In a block's memory, which spares the registers. */
struct CopyTable {
    Copy sends[GPUCOLL_MAX_FAN];    /* from the input to a slot */
    Span operands[GPUCOLL_MAX_FAN]; /* from slots, in order */
    Copy receives[GPUCOLL_MAX_FAN]; /* from a slot to the output */
    Span results[GPUCOLL_MAX_FAN];  /* the slots that get the reduction */
    Span own_output;                /* of the reduction, or else of the first send */
};

struct PipelineShape {
    uint32_t entries;     /* in the table's longest list */
    uint32_t entry_bytes; /* how much of each chunk one of them moves */
    uint32_t operands;    /* if any, it reduces */
    uint32_t own_operand; /* if there is one, the first send loads it */
    uint32_t results;
    uint32_t phases;
    bool meets_at_the_end;
};

/*
 * A thread's `depth` vectors of each entry, for `batch` entries at a time. A branch would cost more
 * than the wait for memory, so every load and store depends on one comparison and nothing else.
 */
template <int depth, int batch, bool may_reduce, typename Access>
class PipelineStep
{
  public:
    /* Where one of the thread's vectors lies in each part. It may be past all their ends. */
    struct Offsets {
        uint64_t at; /* in its row */
        uint64_t input;
        uint64_t output;
    };

    struct Position {
        Offsets sent;
        Offsets reduced;
        Offsets received;
        uint32_t incoming; /* in the slots */
        uint32_t outgoing;
    };

    template <typename Locate>
    GPUCOLL_MEMBER PipelineStep(const gpucoll_fused_arguments_t &arguments, const CopyTable &table,
                                const PipelineShape &shape, Locate locate)
        : arguments_(arguments), table_(table), shape_(shape), access_(arguments.reduction.padding)
    {
        GPUCOLL_UNROLL
        for (uint32_t j = 0; j < depth; j++) {
            positions_[j] = locate(j);
        }
    }

    GPUCOLL_MEMBER void load_input(uint32_t first)
    {
        each([&](uint32_t i, uint32_t j) {
            const Span span = table_.sends[first + i].from;
            const bool is_operand =
                may_reduce && first + i == 0 && shape_.own_operand < shape_.operands;
            const Offsets offsets = is_operand ? positions_[j].reduced : positions_[j].sent;

            sent_[j][i] = offsets.at < span.bytes
                              ? access_.load(span.address + offsets.input, span.bytes - offsets.at)
                              : Vector{};
        });
    }

    GPUCOLL_MEMBER void load_slots(uint32_t first)
    {
        each([&](uint32_t i, uint32_t j) {
            if constexpr (may_reduce) {
                operands_[j][i] = load_slot(table_.operands[first + i], positions_[j].reduced, j);
            }
            received_[j][i] = load_slot(table_.receives[first + i].from, positions_[j].received, j);
        });
    }

    GPUCOLL_MEMBER void send(uint32_t first) const
    {
        each([&](uint32_t i, uint32_t j) {
            store_slot(table_.sends[first + i].to, positions_[j].sent, j, sent_[j][i]);
        });
    }

    GPUCOLL_MEMBER void reduce(uint32_t first, bool is_last)
    {
        GPUCOLL_UNROLL
        for (uint32_t j = 0; j < depth; j++) {
            own_[j] = first == 0 ? sent_[j][0] : own_[j];
            if (!reduces()) {
                continue;
            }
            GPUCOLL_UNROLL
            for (uint32_t i = 0; i < batch; i++) {
                operands_[j][i] = first + i == shape_.own_operand ? own_[j] : operands_[j][i];
            }
            if (first < shape_.operands) {
                sums_[j].take(arguments_.reduction, sums_in_floats(), operands_[j],
                              shape_.operands - first, first == 0);
            }
            if (is_last) {
                own_[j] = sums_[j].result(arguments_.reduction, sums_in_floats());
                GPUCOLL_NO_UNROLL
                for (uint32_t i = 0; i < shape_.results; i++) {
                    store_slot(table_.results[i], positions_[j].reduced, j, own_[j]);
                }
            }
        }
    }

    GPUCOLL_MEMBER void store_output(uint32_t first, bool is_last) const
    {
        each([&](uint32_t i, uint32_t j) {
            store_buffer(table_.receives[first + i].to, positions_[j].received, received_[j][i]);
            if (i == 0 && is_last) {
                store_buffer(table_.own_output,
                             reduces() ? positions_[j].reduced : positions_[j].sent, own_[j]);
            }
        });
    }

  private:
    template <typename Work>
    GPUCOLL_INLINE void each(Work work)
    {
        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < batch; i++) {
            GPUCOLL_UNROLL
            for (uint32_t j = 0; j < depth; j++) {
                work(i, j);
            }
        }
    }

    GPUCOLL_MEMBER bool reduces() const
    {
        return may_reduce && shape_.operands > 0;
    }

    GPUCOLL_MEMBER bool sums_in_floats() const
    {
        return arguments_.sums_in_floats && shape_.operands > 1;
    }

    GPUCOLL_MEMBER Vector load_slot(Span span, const Offsets &offsets, uint32_t j) const
    {
        return offsets.at < span.bytes ? load_payload(span.address + positions_[j].incoming)
                                       : Vector{};
    }

    GPUCOLL_MEMBER void store_slot(Span span, const Offsets &offsets, uint32_t j, Vector v) const
    {
        if (offsets.at < span.bytes) {
            store_payload(span.address + positions_[j].outgoing, v);
        }
    }

    GPUCOLL_MEMBER void store_buffer(Span span, Offsets offsets, Vector v) const
    {
        if (offsets.at < span.bytes) {
            access_.store(span.address + offsets.output, span.bytes - offsets.at, v);
        }
    }

    const gpucoll_fused_arguments_t &arguments_;
    const CopyTable &table_;
    const PipelineShape &shape_;
    const Access access_;
    Position positions_[depth];
    Vector sent_[depth][batch];
    Vector operands_[depth][batch];
    Vector received_[depth][batch];
    Vector own_[depth] = {};
    Accumulator sums_[depth];
};

template <typename Channel>
class Pipeline
{
  public:
    GPUCOLL_MEMBER Pipeline(const gpucoll_fused_arguments_t &arguments, Channel &channel,
                            const CopyTable &table, const PipelineShape &shape)
        : arguments_(arguments), cut_(arguments.cut), channel_(channel), table_(table),
          shape_(shape), round_(channel.first_round()),
          rounds_((cut_.chunks - block_index() + block_count() - 1) / block_count() + shape.phases)
    {
    }

    /* All threads call it, once the table is filled in. False if a wait ran out. */
    GPUCOLL_MEMBER bool run()
    {
        block_barrier();
        return run_whole_rounds() && run_rounds<1, 2, true, Ragged>() &&
               (!shape_.meets_at_the_end || channel_.await_peers());
    }

    /* The same for a call that only moves data, with another way to reach the buffers. */
    template <typename Access>
    GPUCOLL_MEMBER bool run_by()
    {
        block_barrier();
        return run_rounds<1, 4, false, Access>();
    }

  private:
    static constexpr uint64_t nowhere = UINT64_MAX;
    static constexpr uint32_t block_bytes = GPUCOLL_FUSED_THREADS * GPUCOLL_VECTOR_BYTES;

    /* Each has as many loads in flight as the registers hold. */
    GPUCOLL_MEMBER bool run_whole_rounds()
    {
        if (shape_.operands > 0) {
            return shape_.entries <= 2 ? run_rounds<2, 2, true, Streamed>()
                                       : run_rounds<1, 4, true, Streamed>();
        }
        return run_rounds<2, 4, false, Streamed>();
    }

    /* Rounds before the first count down from 0, and wrap. */
    GPUCOLL_INLINE uint64_t chunk_of(uint32_t round)
    {
        return uint64_t{round} * block_count() + block_index();
    }

    template <typename Offsets, bool is_whole>
    GPUCOLL_MEMBER Offsets locate(uint32_t lag, uint32_t offset) const
    {
        const uint64_t chunk = chunk_of(round_ - lag);

        if constexpr (is_whole) {
            const uint64_t at =
                offset < shape_.entry_bytes ? chunk * cut_.chunk_bytes + offset : nowhere;

            return {at, at, at};
        } else {
            const uint64_t row = static_cast<uint32_t>(chunk) / cut_.chunks_in_a_row;
            const uint64_t at = (chunk - row * cut_.chunks_in_a_row) * cut_.chunk_bytes + offset;

            return {chunk < cut_.chunks && offset < shape_.entry_bytes ? at : nowhere,
                    row * arguments_.fused.input_pitch + at,
                    row * arguments_.fused.output_pitch + at};
        }
    }

    template <int depth, int batch, bool may_reduce, typename Access>
    GPUCOLL_MEMBER bool run_rounds()
    {
        using Step = PipelineStep<depth, batch, may_reduce, Access>;
        using Offsets = typename Step::Offsets;
        constexpr bool is_whole = std::is_same_v<Access, Streamed>;

        for (; round_ < rounds_ && (!is_whole || chunk_of(round_) < cut_.whole_chunks); round_++) {
            for (uint32_t start = 0; start < shape_.entry_bytes; start += depth * block_bytes) {
                Step step(arguments_, table_, shape_, [&](uint32_t j) {
                    const uint32_t offset =
                        start + j * block_bytes + thread_index() * GPUCOLL_VECTOR_BYTES;

                    return typename Step::Position{
                        locate<Offsets, is_whole>(0, offset), locate<Offsets, is_whole>(1, offset),
                        locate<Offsets, is_whole>(shape_.phases, offset),
                        channel_.incoming_turn() + offset, channel_.outgoing_turn() + offset};
                });

                if (!run_step(step, batch, round_ > 0 && start == 0,
                              start + depth * block_bytes >= shape_.entry_bytes &&
                                  (round_ + 1 < rounds_ || shape_.meets_at_the_end))) {
                    return false;
                }
            }
        }
        return true;
    }

    template <typename Step>
    GPUCOLL_MEMBER bool run_step(Step &step, uint32_t batch, bool awaits, bool ends_round)
    {
        uint32_t first = 0;

        do {
            const bool is_last = first + batch >= shape_.entries;

            step.load_input(first);
            if (awaits && first == 0 && !channel_.await_peers()) {
                return false;
            }
            step.load_slots(first);
            step.send(first);
            step.reduce(first, is_last);
            if (ends_round && is_last) {
                channel_.end_round();
            }
            step.store_output(first, is_last);
            first += batch;
        } while (first < shape_.entries);
        return true;
    }

    const gpucoll_fused_arguments_t &arguments_;
    const gpucoll_fused_cut_t &cut_;
    Channel &channel_;
    const CopyTable &table_;
    const PipelineShape shape_;
    uint32_t round_;
    const uint32_t rounds_;
};

} // namespace gpucoll

#endif
