/*
 * Copies between two layouts, so it packs, unpacks, or does both at once with nothing in between.
 * Threads take neighbouring units of the packed data, and each works out where its unit lies.
 */
#ifndef GPUCOLL_KERNELS_REPACK_CUH
#define GPUCOLL_KERNELS_REPACK_CUH

#include "kernels/frame.cuh"

namespace gpucoll
{

/* Leaves the remainder. A 32-bit division takes a fraction of the time. */
GPUCOLL_INLINE uint64_t divide(uint64_t &dividend, uint64_t divisor)
{
    const uint64_t quotient = (dividend | divisor) >> 32 == 0
                                  ? static_cast<uint32_t>(dividend) / static_cast<uint32_t>(divisor)
                                  : dividend / divisor;
    dividend -= quotient * divisor;
    return quotient;
}

GPUCOLL_OUTLINE uint64_t look_up(uint64_t table, uint32_t run_count, uint64_t packed)
{
    const auto field = [table](uint32_t run, size_t offset) {
        return load_table(table + run * sizeof(gpucoll_run_t) + offset);
    };
    uint32_t run = 0;

    for (uint32_t end = run_count; end - run > 1;) {
        const uint32_t middle = run + (end - run) / 2;
        if (field(middle, offsetof(gpucoll_run_t, packed)) <= packed) {
            run = middle;
        } else {
            end = middle;
        }
    }
    packed -= field(run, offsetof(gpucoll_run_t, packed));
    const uint64_t row = divide(packed, field(run, offsetof(gpucoll_run_t, bytes)));
    return field(run, offsetof(gpucoll_run_t, offset)) +
           row * field(run, offsetof(gpucoll_run_t, pitch)) + packed;
}

GPUCOLL_INLINE uint64_t locate(const gpucoll_walk_t *walks, uint64_t address, uint8_t walk_index,
                               uint64_t at)
{
    if (walk_index == GPUCOLL_CONTIGUOUS) {
        return address + at;
    }
    const gpucoll_walk_t &walk = walks[walk_index];
    const gpucoll_strides_t &strides = walk.strides;

    at += walk.start;
    uint64_t index = divide(at, strides.piece_bytes);

    address += strides.run_count > 0 ? look_up(walk.table, strides.run_count, at) : at;
    GPUCOLL_NO_UNROLL
    for (uint32_t level = 0; level < strides.levels; level++) {
        const uint64_t above = divide(index, strides.counts[level]);
        address += index * strides.pitches[level];
        index = above;
    }
    return address + index * strides.pitches[strides.levels];
}

template <uint32_t unit, typename Load, typename Store>
GPUCOLL_INLINE void repack_units(const gpucoll_walk_t *walks, const gpucoll_repack_t &repack,
                                 Load load, Store store)
{
    constexpr uint32_t in_flight = 4;
    constexpr uint64_t row_bytes = uint64_t{GPUCOLL_REPACK_THREADS} * unit;
    const uint64_t mine = (block_index() - repack.first_block) * in_flight * row_bytes +
                          uint64_t{thread_index()} * unit;

    for (uint64_t at = mine; at < repack.bytes; at += repack.blocks * in_flight * row_bytes) {
        decltype(load(0)) loaded[in_flight] = {};
        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < in_flight; i++) {
            if (at + i * row_bytes < repack.bytes) {
                loaded[i] = load(locate(walks, repack.from, repack.from_walk, at + i * row_bytes));
            }
        }
        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < in_flight; i++) {
            if (at + i * row_bytes < repack.bytes) {
                store(locate(walks, repack.to, repack.to_walk, at + i * row_bytes), loaded[i]);
            }
        }
    }
}

template <typename Arguments>
GPUCOLL_INLINE void run_repack(const Arguments &arguments, const gpucoll_repack_t &repack)
{
    run_once(arguments.frame, [&] {
#define GPUCOLL_REPACK_BY(bytes, name)                                                             \
    repack_units<bytes>(                                                                           \
        arguments.walks, repack, [](uint64_t address) { return load_##name(address); },            \
        [](uint64_t address, auto value) { store_##name(address, value); })
        if (repack.unit == 16) {
            GPUCOLL_REPACK_BY(16, payload);
        } else if (repack.unit == 8) {
            GPUCOLL_REPACK_BY(8, long);
        } else if (repack.unit == 4) {
            GPUCOLL_REPACK_BY(4, word);
        } else {
            GPUCOLL_REPACK_BY(1, byte);
        }
#undef GPUCOLL_REPACK_BY
    });
    /* Every thread of the block has stored its units by now. */
    if (arguments.mark_address != 0 && thread_index() == 0 &&
        (block_count() == 1 || count_departures(arguments.frame, 1) != 0)) {
        publish_counter(arguments.mark_address, arguments.mark);
    }
}

GPUCOLL_ENTRY(gpucoll_repack, gpucoll_repack_arguments_t, GPUCOLL_REPACK_THREADS, 4)
{
    run_repack(arguments, arguments.repacks[arguments.repack_of_block[block_index()]]);
}

GPUCOLL_ENTRY(gpucoll_short_repack, gpucoll_short_repack_arguments_t, GPUCOLL_REPACK_THREADS, 4)
{
    uint32_t index = 0;

    while (block_index() >=
           arguments.repacks[index].first_block + arguments.repacks[index].blocks) {
        index++;
    }
    run_repack(arguments, arguments.repacks[index]);
}

} // namespace gpucoll

#endif
