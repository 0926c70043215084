/*
 * The listed kernel of a rank whose blocks have gaps. It packs as it sends and unpacks as it
 * receives, so its peers see no difference.
 */
#ifndef GPUCOLL_KERNELS_FUSED_STRIDED_CUH
#define GPUCOLL_KERNELS_FUSED_STRIDED_CUH

#include "kernels/fused_list.cuh"
#include "kernels/repack.cuh"

namespace gpucoll
{

static_assert(sizeof(gpucoll_fused_strided_arguments_t) <= 4096, "too long for a launch");

/*
 * A block of under 4 GiB. A fused kernel has too few threads to hide a chain of divisions. So at
 * each level, the address jumps once for every whole period of packed bytes, and a multiplication
 * counts those.
 */
class alignas(16) StridedBlock
{
  public:
    GPUCOLL_MEMBER void set(uint64_t address, uint64_t table, const gpucoll_strides_t &strides)
    {
        uint64_t period = strides.piece_bytes;
        uint64_t covered = period; /* by the levels below, in a period */

        *this = {};
        address_ = address;
        table_ = table;
        piece_bytes_ = period;
        run_count_ = strides.run_count;
        for (uint32_t level = 0; period > 0 && level <= strides.levels; level++) {
            const uint64_t count = level < strides.levels ? strides.counts[level] : 0;

            levels_[level] = {UINT64_MAX / period, strides.pitches[level] - covered};
            covered = count * strides.pitches[level];
            period *= count;
        }
    }

    template <bool may_have_table>
    GPUCOLL_MEMBER uint64_t locate(uint32_t at) const
    {
        uint64_t address = address_ + at;

        GPUCOLL_UNROLL
        for (const Level &level : levels_) {
            address += level.periods_before(at) * level.jump;
        }
        if (may_have_table && run_count_ > 0) {
            const uint64_t within = at - levels_[0].periods_before(at) * piece_bytes_;

            address += look_up(table_, run_count_, within) - within;
        }
        return address;
    }

  private:
    struct Level {
        uint64_t reciprocal; /* of the period, in 64 bits, rounded down */
        uint64_t jump;

        GPUCOLL_MEMBER uint32_t periods_before(uint32_t at) const
        {
            const uint64_t next = at + 1; /* makes up for the rounding */

            return ((reciprocal >> 32) * next + ((reciprocal & UINT32_MAX) * next >> 32)) >> 32;
        }
    };

    Level levels_[GPUCOLL_MAX_LEVELS + 1];
    uint64_t address_;
    uint64_t table_;
    uint64_t piece_bytes_;
    uint32_t run_count_;
};

struct StridedBlocks {
    StridedBlock blocks[2 * GPUCOLL_MAX_FAN]; /* sends, then receives */
};

/* The pipeline's way to those. Its addresses have a block's number above a packed offset. */
template <uint32_t unit, bool has_tables>
class Packed
{
  public:
    GPUCOLL_MEMBER explicit Packed(uint32_t /*padding*/) {}

    GPUCOLL_MEMBER Vector load(uint64_t place, uint32_t left) const
    {
        Vector v{};

        each_unit(place, left, [&](uint32_t i, uint64_t address) {
            if constexpr (unit == 16) {
                v = load_streamed(address);
            } else if constexpr (unit == 8) {
                const uint64_t words = load_long(address);

                v.word[i / 4] = static_cast<uint32_t>(words);
                v.word[i / 4 + 1] = static_cast<uint32_t>(words >> 32);
            } else {
                v.word[i / 4] |=
                    unit == 4 ? load_word(address) : load_byte(address) << (8 * (i % 4));
            }
        });
        return v;
    }

    GPUCOLL_MEMBER void store(uint64_t place, uint32_t left, Vector v) const
    {
        each_unit(place, left, [&](uint32_t i, uint64_t address) {
            if (i > 0 && i >= left) {
                return;
            }
            if constexpr (unit == 16) {
                store_streamed(address, v);
            } else if constexpr (unit == 8) {
                store_long(address, uint64_t{v.word[i / 4 + 1]} << 32 | v.word[i / 4]);
            } else if constexpr (unit == 4) {
                store_word(address, v.word[i / 4]);
            } else {
                store_byte(address, v.word[i / 4] >> (8 * (i % 4)));
            }
        });
    }

  private:
    /* Past the block's end it takes the first unit again, so that no load needs a branch. */
    template <typename Work>
    GPUCOLL_MEMBER void each_unit(uint64_t place, uint32_t left, Work work) const
    {
        const StridedBlock block = strided_.blocks[place >> 32]; /* a copy stays in registers */

        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < GPUCOLL_VECTOR_BYTES; i += unit) {
            work(i, block.locate<has_tables>(static_cast<uint32_t>(place) +
                                             (i == 0 || i < left ? i : 0)));
        }
    }

    const StridedBlocks &strided_ = block_memory<StridedBlocks>();
};

/* A loop for each unit, since a branch in it would cost more than the wait for memory. */
template <bool has_tables>
GPUCOLL_INLINE bool run_packed(Pipeline<PausingChannel> &pipeline, uint32_t unit)
{
    switch (unit) {
    case 16:
        return pipeline.run_by<Packed<16, has_tables>>();
    case 8:
        return pipeline.run_by<Packed<8, has_tables>>();
    case 4:
        return pipeline.run_by<Packed<4, has_tables>>();
    default:
        return pipeline.run_by<Packed<1, has_tables>>();
    }
}

GPUCOLL_ENTRY(gpucoll_fused_strided, gpucoll_fused_strided_arguments_t, GPUCOLL_FUSED_THREADS, 2)
{
    const gpucoll_fused_list_arguments_t &list = arguments.list;
    const bool sends = thread_index() < GPUCOLL_MAX_FAN;
    const uint32_t i = thread_index() - (sends ? 0 : GPUCOLL_MAX_FAN);
    PausingChannel channel(list.common);
    CopyTable &table = block_memory<CopyTable>();

    if (i < (sends ? list.send_count : list.receive_count)) {
        const gpucoll_listed_block_t listed = sends ? list.sends[i] : list.receives[i];

        block_memory<StridedBlocks>().blocks[thread_index()].set(
            listed.address, arguments.tables + arguments.table_offsets[thread_index()],
            arguments.layouts.strides[listed.layout]);
    }
    const PipelineShape shape = list_blocks(
        list, channel, table,
        [](const gpucoll_listed_block_t & /*block*/, uint64_t number) { return number << 32; });
    Pipeline pipeline(list.common, channel, table, shape);

    channel.leave(arguments.has_tables ? run_packed<true>(pipeline, list.common.unit)
                                       : run_packed<false>(pipeline, list.common.unit));
}

} // namespace gpucoll

#endif
